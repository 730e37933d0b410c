# https://github.com/pytorch/pytorch/issues/58109
# bad: torch==2.13.0
# There is no fixed release.
# python: 3.12
# culprit: torch.jit._state._python_cu, the global CompilationUnit (8.1 KB of 13.4 KB a pass), and
#   concrete_type_store (3.1 KB)
import warnings

import torch

warnings.simplefilter("ignore")
layer = torch.nn.Linear(3, 3)
x = torch.ones(1, 3)


def step(i):
    torch.jit.trace(layer, x, check_trace=False)
