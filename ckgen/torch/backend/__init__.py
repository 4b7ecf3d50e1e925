"""`torch.compile(backend="ckgen")`, which is Inductor with one more pass."""
