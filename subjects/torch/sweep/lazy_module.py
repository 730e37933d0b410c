"""A lazy module that has not been called is in a cycle with its own hook."""

import gc
import weakref

import torch

gc.disable()

module = torch.nn.LazyLinear(3)
reference = weakref.ref(module)
del module
assert reference() is None, "only the cycle collector frees it"
