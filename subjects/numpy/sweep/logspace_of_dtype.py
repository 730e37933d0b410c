"""`np.logspace` keeps a reference to the object dtype when it fails, before Python 3.13."""

import contextlib
import sys

import numpy as np

before = sys.getrefcount(np.dtype(object))
for _ in range(1000):
    with contextlib.suppress(TypeError):
        np.logspace(np.dtype("f4"), 0)
kept = sys.getrefcount(np.dtype(object)) - before
assert kept < 500, f"1,000 calls kept {kept} references"
