"""The demo: one generated workload through several schedulers, on one real control plane."""
