import ctypes

import numpy as np
import pytest
from helpers import the_finding

import leakgate

API = ctypes.PyDLL(None)
API.PyCapsule_GetPointer.restype = ctypes.c_void_p
USED = b"used_dltensor", b"used_dltensor_versioned"


def open_capsule(capsule):
    """The address of its struct, and whether that is the versioned one."""
    is_versioned = bool(API.PyCapsule_IsValid(ctypes.py_object(capsule), b"dltensor_versioned"))
    name = USED[is_versioned].removeprefix(b"used_")
    return API.PyCapsule_GetPointer(ctypes.py_object(capsule), name), is_versioned


def deleter_of(capsule):
    address, is_versioned = open_capsule(capsule)
    function = ctypes.c_void_p.from_address(address + (16 if is_versioned else 56)).value
    return lambda: ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(function)(address)


def test_numpy_with_itself_is_clean():
    report = leakgate.check_dlpack(np, np)
    assert report.is_clean and report.passes >= 4096, report


def test_a_consumer_that_copies_may_run_the_deleter_at_once():
    assert leakgate.check_dlpack(np, lambda it: np.from_dlpack(it).copy(), passes=64).is_clean


def test_a_consumer_that_forgets_empty_arrays():
    def consume(offer):
        array = np.from_dlpack(offer)
        if array.size == 0:
            API.Py_IncRef(ctypes.py_object(array))
        return array

    finding = the_finding(leakgate.check_dlpack(np, consume), "deleter")
    assert finding.message == "the consumer never runs the deleter after an import"
    assert finding.notes and all("empty" in note for note in finding.notes)


def test_a_consumer_that_deletes_what_it_refuses_and_leaves_it_fresh():
    def consume(offer):
        delete = deleter_of(offer.__dlpack__())
        try:
            return np.from_dlpack(offer)
        except Exception:
            delete()
            raise

    finding = the_finding(leakgate.check_dlpack(np, consume), "deleter")
    assert "the consumer runs the deleter twice after an import of an unknown" in finding.message


def test_a_consumer_that_deletes_while_it_shares():
    def consume(offer):
        delete = deleter_of(offer.__dlpack__())
        array = np.from_dlpack(offer)
        delete()
        return array

    finding = the_finding(leakgate.check_dlpack(np, consume), "deleter")
    assert finding.message == "the consumer runs the deleter while its array lives"


def test_a_producer_whose_capsule_has_no_destructor():
    class Careless(np.ndarray):
        def __dlpack__(self, **wishes):
            capsule = super().__dlpack__(**wishes)
            API.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
            return capsule

    finding = the_finding(leakgate.check_dlpack(lambda: Careless(8), np), "late-release")
    assert finding.message == "the producer keeps its array when nobody consumes the capsule"


def test_a_producer_that_keeps_something_for_each_export():
    exports = []

    class Counting(np.ndarray):
        def __dlpack__(self, **wishes):
            exports.append([])
            return super().__dlpack__(**wishes)

    report = leakgate.check_dlpack(lambda: Counting(8), np, passes=256)
    assert the_finding(report, "growth").chain[0].startswith("list of")


def test_a_consumer_that_refuses_everything_is_not_clean():
    report = leakgate.check_dlpack(np, lambda offer: 1 / 0)
    assert not report.is_clean and "refused every capsule (ZeroDivisionError" in report.undecided


def test_what_is_no_producer_is_named():
    with pytest.raises(TypeError, match="__dlpack__"):
        leakgate.check_dlpack(list, np)
    with pytest.raises(TypeError, match="`ctypes` has no `ones`"):
        leakgate.check_dlpack(ctypes, np)
