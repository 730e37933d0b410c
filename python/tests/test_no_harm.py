"""A check leaves the process as it found it, and works beside what else is in it."""

import ctypes
import ctypes.util
import gc
import logging
import os
import subprocess
import sys
import tracemalloc
import types
import warnings

import pytest
from helpers import the_finding

import leakgate

LEAK_AND_TWIN = """
import leakgate, threading
kept = []
leakgate.assert_steady(lambda: [bytearray(5000), {"a": 1}], passes=16)
assert leakgate.check(lambda: kept.append(bytearray(5000)), passes=16).findings[0].line == 5
def in_thread():
    thread = threading.Thread(target=lambda: bytearray(1 << 24))
    thread.start()
    thread.join()
leakgate.assert_steady(in_thread, passes=16)
"""


def python(code, interpreter=sys.executable, **environment):
    command = ["timeout", "60", interpreter, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("allocator", ["malloc", "debug", "mimalloc"])
def test_each_allocator_of_python(allocator):
    if python("", PYTHONMALLOC=allocator).returncode:
        pytest.skip("this Python lacks it")
    ran = python(LEAK_AND_TWIN, PYTHONMALLOC=allocator)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_a_preloaded_allocator(name):
    library = ctypes.util.find_library(name) or pytest.skip("it is not installed")
    ran = python(LEAK_AND_TWIN, LD_PRELOAD=library)
    assert ran.returncode == 0, ran.stderr


def test_the_systems_python_which_may_not_be_position_independent(tmp_path):
    if python("import sys; assert sys.version_info >= (3, 10)", "/usr/bin/python3").returncode:
        pytest.skip("there is none")
    (tmp_path / "leakgate").symlink_to(os.path.dirname(leakgate.__file__))
    ran = python(LEAK_AND_TWIN, "/usr/bin/python3", PYTHONPATH=str(tmp_path))
    assert ran.returncode == 0, ran.stderr


def test_the_hooks_come_out():
    def hooked():
        allocator = (ctypes.c_void_p * 5)()
        ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
        return list(allocator), ctypes.c_void_p.from_address(id(list) + 48).value

    before, during = hooked(), []
    with pytest.raises(ZeroDivisionError):
        leakgate.check(lambda: during.append(hooked()) or 1 / 0)
    assert before == hooked() != during[0]


def test_tracemalloc_may_start_in_a_check():
    kept = []
    report = leakgate.check(lambda: tracemalloc.start() or kept.append([]), passes=16)
    tracemalloc.stop()
    assert the_finding(report, "growth").holder == "kept"
    leakgate.assert_steady(list, passes=16)


def test_a_deeply_nested_list_is_dropped():
    def step():
        nested = []
        for _ in range(100_000):
            nested = [(nested,)]

    leakgate.assert_steady(step, passes=8)


def test_the_heap_is_frozen_afterwards_only_if_it_was_before():
    code = "import gc, leakgate; {}; leakgate.check(int, passes=8); print(gc.get_freeze_count())"
    counts = [int(python(code.format(first)).stdout) for first in ("pass", "gc.freeze()")]
    assert counts[0] < 1000 < counts[1]


def test_a_forked_child_has_its_collector():
    def step():
        if (child := os.fork()) == 0:
            os._exit(not gc.isenabled())
        assert os.waitpid(child, 0)[1] == 0

    leakgate.assert_steady(step, passes=16)


def test_pytest_warns_capsys_and_caplog_work_in_a_body(steady, capsys, caplog):
    def step():
        with pytest.warns(UserWarning):
            warnings.warn("old", stacklevel=1)
        print("hello")
        assert capsys.readouterr().out == "hello\n"
        logging.getLogger("app").warning("a record")

    steady(step, passes=64)
    assert len(caplog.records) == 64
    steady(lambda: print("unread" * 100), passes=256)
    assert capsys.readouterr().out.count("\n") == 256


def test_a_body_that_hangs_is_reported_with_its_stack(pytester):
    pytester.makepyfile("""
        import threading
        def wait_for_ever(): threading.Event().wait(3.5)
        def test_hang(steady): steady(lambda: wait_for_ever(), max_time=0.1)
    """)
    result = pytester.runpytest_subprocess()
    result.stderr.fnmatch_lines(["*pass 0 has not returned*", "*`wait_for_ever` at *.py:2"])


class FakeCuda:
    """PyTorch's statistics, with the keys of one release. It pins in blocks of 100 bytes."""

    def __init__(self, keys, falls=True, is_pluggable=False):
        self.keys, self.falls, self.is_pluggable = keys, falls, is_pluggable
        self.used = self.reserved = 0

    def is_initialized(self):
        return True

    def device_count(self):
        return 1

    def memory_stats_as_nested_dict(self, gpu):
        if self.is_pluggable:
            raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")
        names = ("allocated_bytes", "allocation", "reserved_bytes", "segment")
        return {name: {"all": {"current": 0, "peak": 0}} for name in names}

    def host_memory_stats_as_nested_dict(self):
        blocks = [100 * self.used, self.used, 100 * self.reserved, self.reserved]
        return {key: {"current": it, "peak": it} for key, it in zip(self.keys, blocks, strict=True)}

    def empty(self, size, pin_memory):
        return Pinned(self)


class Pinned:
    live = 0

    def __init__(self, cuda):
        self.cuda, Pinned.live = cuda, Pinned.live + 1
        cuda.used, cuda.reserved = cuda.used + 1, max(cuda.reserved, Pinned.live)

    def __del__(self):
        self.cuda.used, Pinned.live = self.cuda.used - self.cuda.falls, Pinned.live - 1


NEW_KEYS = ["active_bytes", "active_requests", "allocated_bytes", "allocations"]
OLD_KEYS = ["allocated_bytes", "allocation", "reserved_bytes", "segment"]


@pytest.mark.parametrize("keys, falls", [(NEW_KEYS, True), (NEW_KEYS, False), (OLD_KEYS, True)])
def test_each_form_of_pytorchs_pinned_statistics(monkeypatch, keys, falls):
    cuda, kept = FakeCuda(keys, falls), []
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda, empty=cuda.empty))
    leakgate.assert_steady(lambda: Pinned(cuda), passes=64)
    finding = the_finding(leakgate.check(lambda: kept.append(Pinned(cuda)), passes=64), "growth")
    kept.clear()
    assert (finding.resource, finding.bytes_per_pass, finding.holder) == ("pinned", 100, "kept")


def test_a_pluggable_allocator_gets_a_warning(monkeypatch):
    torch = types.SimpleNamespace(cuda=FakeCuda(NEW_KEYS, is_pluggable=True))
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.warns(leakgate.LeakWarning, match="keeps no statistics"):
        leakgate.assert_steady(int, passes=8)
