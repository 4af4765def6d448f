"""Replays a workload through the engine on virtual time."""
