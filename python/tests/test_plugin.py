import re

import pytest

TESTS = """
import logging, warnings
kept = []

def test_noisy(steady):
    def step():
        print("a line")
        logging.getLogger("app").warning("a record")
        warnings.warn("a warning")
    steady(step)

def test_step(steady):
    steady(lambda: kept.append([]) or FIXED and kept.clear())
"""


@pytest.mark.parametrize("options", [[], ["-n", "2"], ["--capture=sys"]])
def test_a_leak_fails_its_test_alone(pytester, options):
    pytester.makepyfile(test_app=TESTS + "FIXED = False")
    result = pytester.runpytest_subprocess(*options)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*held by: *`test_app.kept`*", "FAILED test_app.py::test_step*"])


def test_a_known_finding_passes_and_warns_once_it_is_fixed(pytester):
    pytester.makepyfile(test_app=TESTS + "FIXED = False")
    output = pytester.runpytest_subprocess("-k", "step").stdout.str()
    fingerprint = re.search(r"fingerprint:? `?([0-9a-f]{16})", output)[1]
    entry = f'fingerprint = "{fingerprint}"\nreason = "ours"\nlink = "none"'
    entry += '\ntest = "test_app.py::test_step"'
    pytester.makefile(".toml", leakgate=f"format = 1\n[[known]]\n{entry}")
    pytester.runpytest_subprocess("-k", "step").assert_outcomes(passed=1, warnings=0)

    pytester.makepyfile(test_app=TESTS + "FIXED = True")
    result = pytester.runpytest_subprocess("-k", "step", "-W", "error")
    result.assert_outcomes(passed=1, warnings=1)
    assert fingerprint in result.stdout.str()


def test_a_broken_file_of_known_findings_is_no_pass(pytester):
    pytester.makepyfile(test_app=TESTS + "FIXED = True")
    pytester.makefile(".toml", leakgate="format = ")
    result = pytester.runpytest_subprocess("-k", "step")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*leakgate.toml*"])


def test_a_file_whose_name_is_no_text(pytester):
    (pytester.path / "test_\udcff.py").write_text("def test(steady): steady(int, passes=64)")
    assert pytester.runpytest_subprocess("--quiet", "-p", "no:cacheprovider").ret == 0
