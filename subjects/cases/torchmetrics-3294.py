# https://github.com/Lightning-AI/torchmetrics/issues/3294
# bad: torch==2.13.0 torchmetrics==1.8.2
# good: FIXED=1
# python: 3.12
# culprit: metric.preds and metric.target, the list states of BinaryAveragePrecision
import os

import torch
from torchmetrics.classification import BinaryAveragePrecision

metric = BinaryAveragePrecision(thresholds=8 if os.environ.get("FIXED") else None)
labels = torch.arange(64) % 2


def step(i):
    metric(torch.rand(64), labels)
