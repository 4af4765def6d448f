"""The API server and Prometheus. Transport only: nothing here knows about GPUs."""
