"""`fuse`: a function of PyTorch's tensors as formulas, forward and backward."""
