"""Which lines make the memory that stays. Each method runs some more passes."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import linecache
import os
import site
import sys
import sysconfig
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from . import _native
from ._body import Body
from ._messages import Origin
from ._references import Frame, is_tensor
from ._storages import watch

_FRAMES_MAX = 64
_DESCRIPTORS = "/proc/self/fd/"
_OWN_FOLDER = os.path.dirname(__file__)
_BODY_FILE = Body.run.__code__.co_filename
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        _OWN_FOLDER,
    )
)

Stack = tuple[tuple[str, int], ...]
"""Files and lines, the innermost first."""


@functools.lru_cache(maxsize=32)
def _scopes(source: str) -> list[tuple[int, int, str]]:
    """The first line, the last and the name of each function, an outer one before those in it."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    return [(it.lineno, it.end_lineno or 0, it.name) for it in nodes if isinstance(it, kinds)]


class Places:
    def __init__(self, body: Body) -> None:
        self._code = body.code

    def is_users(self, file: str) -> bool:
        is_bodys = self._code is not None and file == self._code.co_filename
        return is_bodys or not file.startswith((*_LIBRARIES, "<frozen "))

    def frames(self, stack: Stack) -> list[Frame]:
        if not stack and self._code is not None:
            stack = ((self._code.co_filename, self._code.co_firstlineno),)
        return [self._frame(file, line) for file, line in stack]

    def _frame(self, file: str, line: int) -> Frame:
        scopes = _scopes("".join(linecache.getlines(file)))
        names = [name for first, last, name in scopes if first <= line <= last]
        return {
            "function": names[-1] if names else "module",
            "file": file,
            "line": line,
            "text": linecache.getline(file, line).rstrip(),
            "is_users": self.is_users(file),
        }


def _worth_showing(origins: Iterable[Origin]) -> list[Origin]:
    ranked = sorted(origins, key=lambda origin: -origin["bytes"])
    return [it for it in ranked if it["blocks"] >= 0.25 or it["bytes"] >= ranked[0]["bytes"] / 4]


@contextlib.contextmanager
def tracing_objects() -> Iterator[None]:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start(_FRAMES_MAX)
    try:
        yield
    finally:
        if not was_tracing:
            tracemalloc.stop()


def stack_in_body(traceback: tracemalloc.Traceback | None) -> Stack:
    """Nothing, if it was made outside the body."""
    stack = tuple((frame.filename, frame.lineno) for frame in reversed(traceback or ()))
    files = [file for file, _ in stack]
    if _BODY_FILE in files:
        return stack[: files.index(_BODY_FILE)]
    return () if any(file.startswith(_OWN_FOLDER) for file in files) else stack


def _tensor_bytes() -> Counter[Stack]:
    """Of the tensors that are not frozen, by where each was made."""
    made = ((watch(it), it) for it in gc.get_objects() if is_tensor(it))
    storages = {found.identity: (found.bytes, tensor) for found, tensor in made if found}
    sizes: Counter[Stack] = Counter()
    for size, tensor in storages.values():
        sizes[stack_in_body(tracemalloc.get_object_traceback(tensor))] += size
    return sizes


def of_objects(run: Callable[[], None], passes: int, places: Places) -> list[Origin]:
    """What Python's own allocator gave out, and NumPy's. Or else a tensor that gets larger."""
    snapshots, tensors = [], []
    with tracing_objects():
        for _ in range(2):
            for _ in range(passes):
                run()
            tensors.append(_tensor_bytes())
            snapshots.append(tracemalloc.take_snapshot())
    changes = snapshots[1].compare_to(snapshots[0], "traceback")
    # What one line has more of, another stack through it may have less of.
    sums: dict[Stack, tuple[int, int]] = {}
    for change in changes:
        if stack := stack_in_body(change.traceback):
            size, count = sums.get(stack, (0, 0))
            sums[stack] = (size + change.size_diff, count + change.count_diff)
    grown = [(*it, stack, "Python memory") for stack, it in sums.items() if it[0] > 0]
    for stack, size in (tensors[1] - tensors[0]).items():
        if stack and sums.get(stack, (0, 0))[1] <= 0:
            grown.append((size, 0, stack, "a tensor that gets larger"))
    return _worth_showing(
        {
            "what": what,
            "frames": places.frames(stack),
            "bytes": size / passes,
            "blocks": max(count, 0) / passes,
        }
        for size, count, stack, what in sorted(grown, reverse=True)[:24]
    )


@contextlib.contextmanager
def _tracing_lines(places: Places, arrive: Callable[[Stack], object]) -> Iterator[None]:
    """Tells `arrive` whenever another line of the user's code takes over."""

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if not places.is_users(frame.f_code.co_filename):
            return None
        stack = []
        caller = frame.f_back if event == "return" else frame
        while caller is not None and caller.f_code.co_filename != _BODY_FILE:
            if places.is_users(caller.f_code.co_filename):
                stack.append((caller.f_code.co_filename, caller.f_lineno))
            caller = caller.f_back
        arrive(tuple(stack))
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(earlier)


def of_c_heap(run: Callable[[], None], passes: int, places: Places) -> list[Origin]:
    """Each block of `malloc` is attributed to the line of the user's code that was running."""
    sites: dict[Stack, int] = {(): 0}
    _native.follow_blocks()
    try:
        with _tracing_lines(places, lambda at: _native.set_site(sites.setdefault(at, len(sites)))):
            for done in range(1, 2 * passes + 1):
                run()
                _native.set_pass(done)
    finally:
        survivors = _native.survivors()
    stacks = list(sites)
    return _worth_showing(
        {"what": what, "frames": places.frames(stacks[site]), "bytes": size, "blocks": blocks}
        for site, what, size, blocks in survivors[:24]
    )


def of_descriptors(run: Callable[[], None], passes: int, places: Places) -> list[Origin]:
    """Each that stays open is attributed to the line that was running as it appeared."""
    opened_at: dict[str, Stack | None] = {}
    running: Stack | None = None

    def arrive(stack: Stack) -> None:
        nonlocal opened_at, running
        # The listing has a descriptor of its own, which is closed by now.
        numbers = [it for it in os.listdir(_DESCRIPTORS) if os.path.lexists(_DESCRIPTORS + it)]
        opened_at, running = {it: opened_at.get(it, running) for it in numbers}, stack

    arrive(())
    with _tracing_lines(places, arrive):
        for _ in range(passes):
            run()
    arrive(())
    counts = Counter(stack for stack in opened_at.values() if stack is not None)
    return [
        {"what": "descriptor", "frames": places.frames(stack), "bytes": 0, "blocks": count / passes}
        for stack, count in counts.most_common(3)
        if 4 * count >= max(counts.values())
    ]
