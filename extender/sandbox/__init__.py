"""A real control plane on loopback. It imports none of the code that it checks."""
