"""Traces, cluster dumps and the generator, and the manifests that they become."""
