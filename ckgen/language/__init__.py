"""The one expression language: its syntax, and its meaning over integers and over reals."""
