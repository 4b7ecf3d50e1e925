"""The files that users write, and what they list."""
