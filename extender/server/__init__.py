"""HTTP: the verbs that kube-scheduler calls, and the read-only admin routes."""
