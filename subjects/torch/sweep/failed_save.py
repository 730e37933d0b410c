"""When `torch.save` fails, a cycle keeps the storages that it has seen."""

import contextlib
import gc
import io
import weakref

import torch

gc.disable()
tensor = torch.ones(3)
with contextlib.suppress(Exception):
    torch.save([tensor, lambda: 0], io.BytesIO())
reference = weakref.ref(tensor.untyped_storage())
del tensor
assert reference() is None, "only the cycle collector frees it"
