import gc
import weakref

import numpy as np
import pytest
from helpers import blamed_line, the_finding

import leakgate


class Node:
    pass


def ring(make_payload, link=lambda node: node):
    def step():
        node = Node()
        node.payload = make_payload()
        node.itself = link(node)

    return step


def make_array():
    return np.ones(500)


def test_an_array_that_only_the_collector_frees():
    leakgate.assert_steady(ring(make_array, weakref.ref), strict=True)
    finding = the_finding(leakgate.check(ring(make_array)), "late-release")
    assert finding.bytes_per_pass == 4000
    assert blamed_line(finding) == "return np.ones(500)"
    assert finding.chain == (".itself: Node", ".payload: ndarray [500] of float64")


def test_a_cycle_with_no_array_is_a_finding_only_when_strict():
    leakgate.assert_steady(ring(list))
    finding = the_finding(leakgate.check(ring(list), strict=True), "late-release")
    assert finding.resource == "python-objects"
    assert ".itself: Node" in finding.chain


def test_a_cycle_that_refers_to_a_live_array_frees_nothing():
    weights = make_array()
    leakgate.assert_steady(ring(lambda: weights))
    leakgate.assert_steady(ring(lambda: weights[:10]))


def test_the_collector_is_left_as_it_was_also_after_an_error():
    with pytest.raises(ZeroDivisionError):
        leakgate.check(lambda number: 1 / (5 - number))
    assert gc.isenabled() and gc.get_freeze_count() < 1000 and not gc.garbage
    leakgate.assert_steady(int)
