"""When a filter turns a warning from C++ into an error, the result of the call is never freed."""

import contextlib
import gc
import sys
import warnings

import torch

warnings.simplefilter("error")
counts = []
for _ in range(2):
    for _ in range(1000):
        with contextlib.suppress(UserWarning):
            torch.add(torch.ones(3), 1, out=torch.ones(2))
    gc.collect()
    counts.append(sys.getallocatedblocks())
assert counts[1] - counts[0] < 500, f"1,000 calls kept {counts[1] - counts[0]} blocks"
