"""A plan, its binding to tensors, and the launch."""
