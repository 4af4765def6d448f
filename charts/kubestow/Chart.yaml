apiVersion: v2
name: kubestow
description: A kube-scheduler extender that packs GPUs tightly and retries a pod the moment it fits
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduler, extender]
