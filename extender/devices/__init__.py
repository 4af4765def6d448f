"""An adapter for each device plugin."""
