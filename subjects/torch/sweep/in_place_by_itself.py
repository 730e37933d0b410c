"""A tensor that is changed in place by itself, and saved for backward, is never freed."""

import gc
import sys

import torch

counts = []
for _ in range(2):
    for _ in range(1000):
        tensor = torch.ones(3, requires_grad=True).clone()
        tensor.mul_(tensor)
    gc.collect()
    counts.append(sys.getallocatedblocks())
assert counts[1] - counts[0] < 500, f"1,000 calls kept {counts[1] - counts[0]} blocks"
