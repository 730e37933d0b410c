"""Keeps the features of an evaluation every 50 steps, unless FIXED is set."""

import os

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

HISTORY = []


def evaluate(model, inputs):
    with torch.no_grad():
        features = model[0](inputs)
    HISTORY.append(
        {"features": None if os.environ.get("FIXED") else features, "score": float(features.mean())}
    )


def main():
    data = TensorDataset(torch.randn(3200, 64), torch.randint(0, 10, (3200,)))
    loader = DataLoader(data, batch_size=32, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    validation, step = torch.randn(512, 64), 0
    for _ in range(30):
        for inputs, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
            step += 1
            if step % 50 == 0:
                evaluate(model, validation)


if __name__ == "__main__":
    main()
