"""A call without its memory: its description, its canonical form and its reference result."""
