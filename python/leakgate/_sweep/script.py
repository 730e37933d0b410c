"""Writes a case as a script that needs only the library, and fails while its fault is there."""

from __future__ import annotations

import re
from collections.abc import Mapping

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
import time

faulthandler.enable()
faulthandler.dump_traceback_later(60, exit=True)
# A call may corrupt memory, and a later one crash.
deadline = time.monotonic() + 20
for _ in range(10_000):
    if time.monotonic() < deadline:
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
    }}


rounds = []
for _ in range(4):
    for _ in range(CALLS):
        run()
    rounds.append(readings())
failed = False
for name, (_, least) in rounds[0].items():
    changes = [(new[name][0] - old[name][0]) / CALLS for old, new in zip(rounds, rounds[1:])]
    if min(changes) >= least:
        print(f"{{name}}: {{sum(changes) / len(changes):+.1f}} a call", flush=True)
        failed = True
sys.exit(int(failed))
"""


_REFERENCES = """
import gc
import os

CALLS, WATCHED = 100, {watched}


def drift(work):
    counts = []
    for _ in range(2):
        for _ in range(CALLS):
            work()
        gc.collect()
        counts.append(sys.getrefcount(WATCHED))
    return (counts[1] - counts[0]) / CALLS


# Spare references, in case the call drops some that it does not own.
spare = [WATCHED] * 100_000
change = drift(run) - drift(arguments)
print(f"references: {{change:+.1f}} a call", flush=True)
os._exit(abs(change) >= 0.5)
"""


def growth(calls: int) -> str:
    return _GROWTH.format(calls=calls)


def references(watched: str) -> str:
    return _REFERENCES.format(watched=watched)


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
