"""The choice of an instance for a problem, with one count of rows or with any."""
