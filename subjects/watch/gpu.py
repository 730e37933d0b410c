"""Keeps each loss on the GPU with its graph, unless FIXED is set."""

import os

import torch

LOSSES = []
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh()).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3000):
    optimizer.zero_grad()
    model(torch.ones(64, 256, device="cuda")).sum().backward()
    optimizer.step()
    loss = model(torch.ones(64, 256, device="cuda")).sum()
    LOSSES.append(loss.item() if os.environ.get("FIXED") else loss)
