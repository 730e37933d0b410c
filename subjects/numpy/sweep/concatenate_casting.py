"""`np.concatenate` keeps its `dtype` when `casting` is refused."""

import contextlib
import gc
import sys

import numpy as np

counts = []
for _ in range(2):
    for _ in range(1000):
        with contextlib.suppress(ValueError):
            np.concatenate([np.ones(2)], dtype="U4", casting="wrong")
    gc.collect()
    counts.append(sys.getallocatedblocks())
assert counts[1] - counts[0] < 500, f"1,000 calls kept {counts[1] - counts[0]} blocks"
