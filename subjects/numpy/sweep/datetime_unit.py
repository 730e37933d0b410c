"""`np.datetime_as_string` keeps its input when `unit` is bytes that are no text."""

import contextlib
import gc
import sys

import numpy as np

counts = []
for _ in range(2):
    for _ in range(1000):
        with contextlib.suppress(UnicodeError):
            np.datetime_as_string(np.datetime64("2032-07-18"), unit=b"\xff")
    gc.collect()
    counts.append(sys.getallocatedblocks())
assert counts[1] - counts[0] < 500, f"1,000 calls kept {counts[1] - counts[0]} blocks"
