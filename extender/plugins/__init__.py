"""The built-in policies, one to a file."""
