"""kubestow: a kube-scheduler extender that packs GPUs. `extender.framework` is public."""
