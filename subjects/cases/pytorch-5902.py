# https://github.com/pytorch/pytorch/issues/5902
# bad: torch==2.13.0 pandas
# good: FIXED=1
# python: 3.12
# culprit: copy-on-write in the forked worker: Rows.__getitem__ touches the reference counts of the
#   objects in self.frame
import os

import numpy as np
import pandas as pd
import torch

N = 400_000


class Rows(torch.utils.data.Dataset):
    def __init__(self):
        if os.environ.get("FIXED"):
            self.frame = pd.DataFrame({"cell": np.arange(N)})
        else:
            self.frame = pd.DataFrame(
                {"cell": pd.Series([bytes(400) for _ in range(N)], dtype=object)}
            )

    def __len__(self):
        return N

    def __getitem__(self, k):
        return float(bool(self.frame.iat[k, 0]))


loader = torch.utils.data.DataLoader(Rows(), batch_size=4, shuffle=True, num_workers=1)


def forever():
    while True:
        yield from loader


batches = forever()


def step(i):
    next(batches)
