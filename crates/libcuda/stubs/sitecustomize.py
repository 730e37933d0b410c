"""Loads the stubs just before PyTorch, whose RPATH would find NVIDIA's wheels first.

`leakgate exec` puts this beside them, on PYTHONPATH. The loader reuses a library that it already
has by that name, wherever the search would have led.
"""

import os
import sys

FOLDER = os.path.dirname(__file__)


def load_stubs() -> None:
    import ctypes
    import glob

    for place in sys.path:
        wheels = os.path.join(place, "nvidia")
        # The stubs have the entry points of PyTorch's builds for CUDA 13 only.
        if not os.path.isdir(os.path.join(wheels, "cu13")):
            continue
        for theirs in glob.glob(os.path.join(glob.escape(wheels), "*", "lib", "lib*.so.*")):
            name = os.path.basename(theirs)
            ours = os.path.join(FOLDER, name)
            # The real compiler needs no GPU.
            if os.path.exists(ours) and not name.startswith("libnvrtc"):
                ctypes.CDLL(ours)


class BeforeTorch:
    """An import finder that finds nothing."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            load_stubs()


def import_the_hidden_one() -> None:
    """Runs the `sitecustomize` that this file stands in front of, if there is one."""
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = this
        if error.name != __name__:
            raise


sys.meta_path.insert(0, BeforeTorch)
sys.path[:] = [place for place in sys.path if place != FOLDER]
import_the_hidden_one()
