# https://github.com/scipy/scipy/pull/23563
# bad: scipy==1.16.1 numpy==2.2.6
# good: scipy==1.16.2 numpy==2.2.6
# python: 3.12
# culprit: the C code behind optimize.nnls returns a malloc'ed buffer in an array that does not
#   own it
import numpy as np
from scipy.optimize import nnls

rng = np.random.default_rng(7)
design, target = rng.random((20, 12)), rng.random(20)


def step(i):
    nnls(design, target)
