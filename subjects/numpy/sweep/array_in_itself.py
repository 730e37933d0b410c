"""An array of objects that has itself for an element is never freed."""

import gc
import sys

import numpy as np

counts = []
for _ in range(2):
    for _ in range(1000):
        array = np.array([None])
        array[0] = array
    gc.collect()
    counts.append(sys.getallocatedblocks())
assert counts[1] - counts[0] < 500, f"1,000 calls kept {counts[1] - counts[0]} blocks"
