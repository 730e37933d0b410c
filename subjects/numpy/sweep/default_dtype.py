"""`np.zeros` and `np.empty` keep a reference to the default dtype. It shows before Python 3.13."""

import sys

import numpy as np

before = sys.getrefcount(np.dtype(float))
for _ in range(1000):
    np.zeros(3)
kept = sys.getrefcount(np.dtype(float)) - before
assert kept < 500, f"1,000 calls kept {kept} references"
