import ctypes
import doctest
import json
import sys
import time

import numpy as np
import pytest
from helpers import the_finding

import leakgate


def test_the_example_in_the_docstring():
    assert doctest.testmod(leakgate)[:] == (0, 4)


def test_each_assertion_can_fail():
    kept = []
    leakgate.assert_grows(lambda: kept.append([]))
    with pytest.raises(leakgate.LeakError, match="held by: the variable `kept`") as raised:
        leakgate.assert_steady(lambda: kept.append([]))
    assert raised.value.report.findings[0].holder == "kept"
    with pytest.raises(leakgate.LeakError, match="expected growth"):
        leakgate.assert_grows(list)


def test_passes_follow_the_warm_up():
    numbers = set()
    readings = leakgate.measure(lambda number: numbers.add(number), warmup=5, passes=8)
    assert (readings.passes, numbers) == (8, set(range(13)))


def test_a_check_makes_no_object_of_its_own():
    readings = leakgate.measure(lambda: None, passes=1000)
    assert len(set(readings.count["python-objects"][8:])) == 1


def test_a_counter_named_like_a_resource_is_kept_apart_from_it():
    queue = []
    options = {"counters": {"threads": lambda: len(queue)}, "passes": 64}
    counts = leakgate.measure(lambda: queue.append(None), **options).count
    assert len(set(counts["counter:threads"])) == 64
    assert len(set(counts["threads"])) == 1


def test_a_counter_of_ones_own_is_read_after_settle():
    queue = []
    counters = {"queue": lambda: len(queue)}
    leakgate.assert_steady(lambda: queue.append(None), counters=counters, settle=queue.clear)
    report = leakgate.check(lambda: queue.append(None), counters=counters)
    assert {it.resource: it.count_per_pass for it in report.findings}["queue"] == 1


def test_a_peak_within_a_pass():
    leakgate.assert_steady(lambda: np.ones(1000), max_peak=1 << 20, passes=64)
    report = leakgate.check(lambda: np.ones(1 << 18), max_peak=1 << 20, passes=64)
    assert the_finding(report, "late-release").resource == "c-heap"


def test_too_few_passes_are_undecided_and_never_clean():
    report = leakgate.check(lambda: time.sleep(0.01), max_time=0.02)
    assert not report.is_clean and not report.findings and "time ran out" in report.undecided
    assert "`max_time`" in str(report)


def test_a_watched_object_that_gains_references():
    array = np.ones(3)
    leakgate.assert_steady(array.sum, watch=[array])
    report = leakgate.check(
        lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(array)), watch=[array]
    )
    finding = the_finding(report, "growth")
    assert (finding.resource, finding.count_per_pass) == ("references to watch[0] (ndarray)", 1)


def test_a_watched_object_that_loses_references_is_reported_and_kept_whole():
    array = np.ones(3)
    before = sys.getrefcount(array)
    report = leakgate.check(
        lambda: ctypes.pythonapi.Py_DecRef(ctypes.py_object(array)), watch=[array]
    )
    assert "watch[0] (ndarray) has lost" in the_finding(report, "early-release").message
    assert sys.getrefcount(array) == before


def test_watching_leaves_the_count_as_it_was():
    thing = object()
    before = sys.getrefcount(thing)
    leakgate.assert_steady(int, watch=[thing], passes=8)
    assert sys.getrefcount(thing) == before


def test_the_files_of_a_report(tmp_path):
    kept = []
    finding = leakgate.check(lambda: kept.append([]), report=tmp_path).findings[0]
    [written] = tmp_path.rglob("report.json")
    assert json.loads(written.read_text())["findings"][0]["fingerprint"] == finding.fingerprint


@pytest.mark.parametrize(
    ("body", "options", "words"),
    [
        (3, {}, "the body is a function"),
        (lambda a, b: 0, {}, "takes nothing or the number of the pass"),
        (lambda: (yield), {}, "generator function"),
        (int, {"pases": 9}, "did you mean `passes`"),
        (int, {"passes": 7}, "from 8"),
        (int, {"max_time": "1s"}, "seconds or a timedelta"),
        (int, {"watch": np.ones(2)}, "list of objects"),
        (int, {"counters": {"half": lambda: 0.5}}, "whole number"),
        (int, {"counters": {"huge": lambda: 2**70}}, "`huge` must fit 64 bits"),
        (lambda: leakgate.check(int), {}, "already running"),
    ],
)
def test_bad_input_is_named(body, options, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        leakgate.check(body, **options)


def test_a_report_cannot_be_asserted_by_mistake():
    with pytest.raises(TypeError, match="is_clean"):
        assert leakgate.check(int, passes=8)


def test_a_report_goes_to_a_folder_whose_name_is_no_text(tmp_path):
    leakgate.check(int, passes=8, report=tmp_path / "r\udcff")
    assert [it.parent.name for it in tmp_path.glob("*/report.json")] == ["r\udcff"]
