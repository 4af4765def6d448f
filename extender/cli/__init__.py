"""Commands. They build the parts and wire them, and hold no logic of their own."""
