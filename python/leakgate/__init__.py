"""Proves that tensor code runs in constant host and device memory.

>>> import leakgate
>>> kept = []
>>> report = leakgate.check(lambda: kept.append(object()))
>>> report.is_clean, report.findings[0].kind
(False, 'growth')
"""

from ._check import assert_grows, assert_steady, check, measure
from ._dlpack import check_dlpack
from ._no_leak import assert_no_leak
from ._options import Options
from ._report import Finding, LeakError, LeakWarning, Readings, Report

__all__ = [
    "Finding",
    "LeakError",
    "LeakWarning",
    "Options",
    "Readings",
    "Report",
    "assert_grows",
    "assert_no_leak",
    "assert_steady",
    "check",
    "check_dlpack",
    "measure",
]
