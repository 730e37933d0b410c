import collections
import ctypes
import gc

import numpy as np
import pytest
from helpers import blamed_line, the_finding

import leakgate

PROPERTY = """
from hypothesis import given, seed, strategies as st
import leakgate

REJECTED, CACHE = [], {}

def parse(numbers):
    if len(CACHE) < 20_000:
        CACHE[len(CACHE)] = [0]
    if any(number >= 1000 for number in numbers):
        if not FIXED:
            REJECTED.append(ValueError(numbers))
        return None
    return sum(numbers)

def test_a_fixed_input():
    leakgate.assert_no_leak(lambda: parse([1, 2, 3]))

@seed(1)
@given(st.lists(st.integers(0, 5000)))
def test_any_input(numbers):
    leakgate.assert_no_leak(lambda: parse(numbers))
"""


def finding_of(body, kind="growth", **options):
    with pytest.raises(leakgate.LeakError) as raised:
        leakgate.assert_no_leak(body, passes=None, max_time=0.5, **options)
    return the_finding(raised.value.report, kind)


def test_hypothesis_shrinks_a_leak_on_an_error_path(pytester):
    pytester.makepyfile(test_app=PROPERTY.replace("20_000", "0") + "FIXED = False")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*held by: *`test_app.REJECTED`*", "*numbers=[[]1000[]],*"])
    assert "over 64 passes" not in result.stdout.str()


def test_a_cache_that_fills_misses_no_deadline(pytester):
    pytester.makepyfile(test_app=PROPERTY.replace("20_000", "5000") + "FIXED = True")
    pytester.runpytest_subprocess("-k", "any_input").assert_outcomes(passed=1)


@pytest.mark.parametrize(("bound", "due"), [(0, 6), (2, 6), (100, 104)])
def test_calls(bound, due):
    calls, cache = [0], []

    def body():
        calls[0] += 1
        if calls[0] <= bound:
            cache.append(np.ones(1000))
        ring = [np.ones(1 << 20).sum().item()]
        ring.append(ring)

    frozen = gc.get_freeze_count()
    leakgate.assert_no_leak(body)
    assert calls == [due]
    assert gc.isenabled() and gc.get_freeze_count() < frozen + 1000


def test_a_full_cache_takes_six_calls_and_hides_no_leak():
    cache, kept, calls = collections.deque(map(str, range(100, 1100)), 1000), [], [0]

    def body():
        calls[0] += 1
        cache.append(str(1000 + calls[0]))

    leakgate.assert_no_leak(body)
    assert calls == [6]
    assert finding_of(lambda: body() or kept.append([0])).holder == "kept"


@pytest.mark.parametrize("make", [lambda: 0.5 * len(PROPERTY), list, dict, lambda: None])
def test_objects_from_free_lists_and_bare_entries(make):
    kept = []
    leakgate.assert_no_leak(lambda: kept.append(make()) or kept.clear())
    assert finding_of(lambda: kept.append(make())).holder == "kept"


def test_malloc_cycles_and_references():
    libc, watched = ctypes.CDLL(None), object()
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    leakgate.assert_no_leak(lambda: libc.free(libc.malloc(24)), watch=[watched])
    assert "malloc(24)" in blamed_line(finding_of(lambda: libc.malloc(24)))

    def cycle():
        ring = [np.ones(100)]
        ring.append(ring)

    assert finding_of(cycle, "late-release").bytes_per_pass == 800
    take = ctypes.pythonapi.Py_IncRef
    finding = finding_of(lambda: take(ctypes.py_object(watched)), watch=[watched])
    assert finding.resource == "references to watch[0] (object)"
