# https://github.com/h5py/h5py/issues/2771
# bad: h5py==3.15.1 numpy==2.2.6
# good: h5py==3.16.0 numpy==2.2.6
# python: 3.12
# culprit: removing an identifier from the registry in h5py._objects leaks a small object, so
#   every operation leaks a few (fixed by pull 2783)
import io

import h5py

store = h5py.File(io.BytesIO(), "w")
store.attrs["epoch"] = 0


def step(i):
    store.attrs.modify("epoch", i)
