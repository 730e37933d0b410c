"""For `torchrun`. Each rank adds up its losses with their graphs, unless FIXED is set."""

import os

import torch
import torch.distributed as dist
from torch import nn


def train():
    layers = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer, total = torch.optim.Adam(model.parameters()), 0.0
    for _ in range(2000):
        optimizer.zero_grad()
        loss = model(torch.randn(32, 64)).square().mean()
        loss.backward()
        optimizer.step()
        total = total + (loss.item() if os.environ.get("FIXED") else loss)


dist.init_process_group("gloo")
train()
dist.destroy_process_group()
