"""A reduction with `dtype=object` that fails keeps the objects that it has made."""

import contextlib
import gc
import sys

import numpy as np

counts = []
for _ in range(2):
    for _ in range(1000):
        with contextlib.suppress(AttributeError):
            np.atan2.reduce(np.arange(9.0).reshape(3, 3), dtype=object)
    gc.collect()
    counts.append(sys.getallocatedblocks())
assert counts[1] - counts[0] < 500, f"1,000 calls kept {counts[1] - counts[0]} blocks"
