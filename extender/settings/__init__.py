"""The configuration schema, and the errors that a wrong configuration gives."""
