"""The demo, load tests, benchmarks and their reports."""
