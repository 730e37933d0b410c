"""Setting `grad` on a subclass keeps a reference to `None`. It shows before Python 3.12."""

import sys

import torch


class Subclass(torch.Tensor):
    pass


tensor, gradient = torch.ones(2).as_subclass(Subclass), torch.ones(2)
before = sys.getrefcount(None)
for _ in range(1000):
    tensor.grad = gradient
kept = sys.getrefcount(None) - before
assert kept < 500, f"1,000 calls kept {kept} references"
