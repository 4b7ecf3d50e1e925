"""The fused operators. A module has all of one: its function's options, and the formula for each choice."""
