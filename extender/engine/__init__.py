"""Verbs, events and ticks in; answers and effects out. Synchronous, and free of I/O."""
