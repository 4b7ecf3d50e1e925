"""A call without its memory: its description, its canonical form, its reference result and its tolerance."""
