"""Chooses an instance for a problem, plans its launches and makes them."""
