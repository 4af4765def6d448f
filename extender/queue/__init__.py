"""The three queues of waiting pods."""
