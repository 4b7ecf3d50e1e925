"""From a function of PyTorch's tensors to a formula, and the views that fit its tensors to that."""
