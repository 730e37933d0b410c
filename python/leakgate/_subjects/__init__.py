"""PyTorch and NumPy as subjects. The `leakgate` command carries these files as text."""
