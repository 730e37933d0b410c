"""Writes a case as a script that needs only the library, and fails while its fault is there."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .case import Case

_RUN = """

def run():
    try:
        call(*arguments())
    except Exception:
        pass


warnings.simplefilter("ignore")
"""

CRASH = """
import faulthandler

faulthandler.enable()
faulthandler.dump_traceback_later(60, exit=True)
for _ in range(8):
    run()
"""

CYCLE = """
import gc

run()
gc.collect()
gc.disable()
gc.set_debug(gc.DEBUG_SAVEALL)
for _ in range(10):
    run()
gc.collect()
found = list(gc.garbage)
for it in found:
    found += [inner for inner in gc.get_referents(it) if not gc.is_tracked(inner)]
arrays = {id(it) for it in found if hasattr(type(it), "__dlpack__")}
if len(arrays) >= 10:
    sys.exit(f"10 calls left {len(arrays)} arrays that only the cycle collector frees")
"""

_GROWTH = """
import ctypes
import gc
import os

CALLS = {calls}
WATCHED = {{{watched}}}


class MallInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_int * 10)]


def readings():
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = MallInfo
    malloc = libc.mallinfo().counts
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    # Each has the least change in a call that counts.
    return {{
        "Python blocks": (sys.getallocatedblocks(), 0.5),
        "bytes from malloc": (malloc[4] + malloc[7], 4),
        "device bytes": (cuda.memory_allocated() if cuda and cuda.is_initialized() else 0, 4),
        "descriptors": (len(os.listdir("/proc/self/fd")), 0.5),
        "threads": (len(os.listdir("/proc/self/task")), 0.5),
        **{{f"references to {{name}}": (sys.getrefcount(it), 0.5) for name, it in WATCHED.items()}},
    }}


# Spare references, in case the call drops some that it does not own.
spare = [[it] * (100 * CALLS) for it in WATCHED.values()]
rounds = []
for _ in range(4):
    for _ in range(CALLS):
        run()
    rounds.append(readings())
failed = False
for name, (_, least) in rounds[0].items():
    changes = [(new[name][0] - old[name][0]) / CALLS for old, new in zip(rounds, rounds[1:])]
    if min(changes) >= least or (name.startswith("references") and max(changes) <= -least):
        print(f"{{name}}: {{sum(changes) / len(changes):+.1f}} a call", flush=True)
        failed = True
os._exit(failed)
"""


def growth(watched: Sequence[str], calls: int) -> str:
    """`watched` are expressions, whose reference counts it follows."""
    return _GROWTH.format(calls=calls, watched=", ".join(f"{it!r}: {it}" for it in watched))


def _names(text: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", text))


def head(case: Case, prelude: str, helpers: Mapping[str, str]) -> str:
    """All that comes before the case's functions."""
    functions = case.functions()
    constants = [it for it in case.constants if _names(functions, it.split(" ", 1)[0])]
    text, needed = "\n".join([*constants, functions]), dict[str, str]()
    # A helper may need one that is defined before it.
    for name, source in reversed(list(helpers.items())):
        if _names(text, name):
            text, needed = text + source, {name: source} | needed
    return "\n".join([prelude, "", *needed.values(), *constants, "", ""])


def tail(oracle: str) -> str:
    return _RUN + oracle
