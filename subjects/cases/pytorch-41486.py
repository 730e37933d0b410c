# https://github.com/pytorch/pytorch/issues/41486
# bad: torch==2.9.1
# There is no fixed release.
# python: 3.12
# culprit: glibc fragmentation: small aligned blocks that are kept split the holes of large ones
#   (the thread's diagnosis; this loop is not its LSTM script)
import torch

totals = []


def step(i):
    totals.append(torch.ones(256, 512).sum(0, keepdim=True).sum(1))
