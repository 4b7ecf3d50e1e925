"""Formulas over reals: their text, their programs, and what a program gives and derives."""
