"""From nodes of an FX graph of ATen operators to formulas, and a view for each of their operands."""
