"""What a user would run in ckgen's place: PyTorch, torch.compile, Liger and quack."""
