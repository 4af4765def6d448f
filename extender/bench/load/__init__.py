"""Load tests and benchmarks of running processes, with their workloads and their baselines."""
