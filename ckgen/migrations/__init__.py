"""Brings what earlier releases stored up to date, as it is read. No other code knows an old format."""
