"""Each masked reduction defines a class, which keeps an argument of the call in a cycle."""

import gc
import weakref

import torch

gc.disable()
order = torch.tensor(1)
torch.masked.norm(torch.ones(3), order)
reference = weakref.ref(order)
del order
assert reference() is None, "only the cycle collector frees it"
