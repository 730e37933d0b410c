"""Each step leaves its activations in a reference cycle, unless FIXED is set."""

import os

import torch


class Batch:
    def __init__(self):
        self.features = torch.randn(256, 512)
        self.describe = None if os.environ.get("FIXED") else self.shape

    def shape(self):
        return self.features.shape


for _ in range(4000):
    Batch().features.sum()
