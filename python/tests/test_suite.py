"""`pytest --leakgate`."""

import pytest

CLEAN = """
import asyncio, functools, logging, sys, time, unittest, warnings
import pytest

@pytest.fixture(scope="session")
def lasting():
    return []

@pytest.fixture
def fresh(lasting):
    yield []

@pytest.mark.parametrize("size", [1, 2])
def test_fixtures(fresh, size, tmp_path, monkeypatch, record_property, request):
    fresh.append(bytes(size))
    assert len(fresh) == 1 and not list(tmp_path.iterdir())
    (tmp_path / "file").write_text("text")
    monkeypatch.setenv("SIZE", str(size))
    record_property("size", size)
    request.addfinalizer(fresh.clear)

def double(number):
    '''
    >>> double(2)
    4
    '''
    return 2 * number

@pytest.mark.timeout(0.3)
def test_timeout(record_testsuite_property):
    record_testsuite_property("name", "value")
    time.sleep(0.1)

def test_noisy(caplog, capsys):
    print("a line"), print("another", file=sys.stderr)
    logging.getLogger("app").warning("a record")
    warnings.warn("a warning")
    assert capsys.readouterr().out == "a line\\n" and len(caplog.records) == 1
    with pytest.raises(ZeroDivisionError) as raised:
        1 / 0

@functools.lru_cache(maxsize=100_000)
def cached(key):
    return [key]

@pytest.mark.leakgate(max_time=0.3)
def test_bounded_cache():
    cached(object())

class TestPlain:
    def test_instance(self):
        assert not vars(self)
        self.state = [0]

class Case(unittest.TestCase):
    def setUp(self):
        self.rows = []

    def test_subtests(self):
        for number in range(3):
            with self.subTest(number):
                self.rows.append(number)
        self.assertEqual(len(self.rows), 3)

class Async(unittest.IsolatedAsyncioTestCase):
    async def test_sleep(self):
        await asyncio.sleep(0)
"""

LEAKING = """
import asyncio, unittest
import pytest
from app import handle

pytestmark = pytest.mark.leakgate(max_time=0.5)

@pytest.mark.parametrize("size", [100, 200])
def test_function(size):
    handle(size)

class Async(unittest.IsolatedAsyncioTestCase):
    async def test_method(self):
        handle(300)

@pytest.mark.leakgate(skip=True)
def test_skipped():
    handle(1)

@pytest.fixture(scope="module")
def server():
    return []

def test_fixture(server):
    server.append(bytearray(1000))

def test_clean(server):
    pass
"""
APP = "LOG = []\ndef handle(size):\n    LOG.append(bytearray(size))"

ONCE = """
import unittest
import pytest
runs = dict.fromkeys(["call", "setup", "case"], 0)

def first(name):
    runs[name] += 1
    assert runs[name] == 1

@pytest.fixture
def single():
    first("setup")

@pytest.fixture
def broken():
    yield
    raise OSError("its own")

def test_call(): first("call")
def test_setup(single): pass
def test_teardown(broken): pass
def test_failing(): assert False

class Case(unittest.TestCase):
    def test_case(self): first("case")
"""


def test_what_pytest_keeps_does_not_count(pytester):
    pytester.makepyfile(test_app=CLEAN)
    pytester.makeini("[pytest]\nleakgate = true\naddopts = --doctest-modules --junitxml=a.xml")
    plain, result = (pytester.runpytest_subprocess(*it) for it in (["--no-leakgate"], []))
    assert result.ret == 0 and result.parseoutcomes() == plain.parseoutcomes()
    result.stdout.fnmatch_lines(["9 tests judged, 0 leaking, 0 not judged"])
    assert (pytester.path / "a.xml").read_text().count('name="name"') == 1
    plain.stdout.no_fnmatch_line("*judged*")


def test_leaks_fail_are_grouped_and_can_be_accepted(pytester):
    pytester.makepyfile(test_app=LEAKING, app=APP)
    result = pytester.runpytest_subprocess("--leakgate", "-n", "2")
    result.assert_outcomes(passed=2, failed=4)
    result.stdout.fnmatch_lines(
        [
            "*replay: pytest --leakgate *",
            "growth: *app.py:3, held by `app.LOG`, in 3 tests:",
            "growth: *held by `server`, in 1 test:",
            "5 tests judged, 4 leaking, 1 not judged",
        ]
    )
    (pytester.path / "leakgate.toml").write_bytes(b"\xef\xbb\xbfformat = 1\r\n# ours")
    assert pytester.runpytest_subprocess("--leakgate-accept").ret == 0
    assert b"# ours\n\n[[known]]" in (pytester.path / "leakgate.toml").read_bytes()
    pytester.makepyfile(app=APP + "; LOG.clear()")
    result = pytester.runpytest_subprocess("--leakgate")
    result.assert_outcomes(passed=6, warnings=1)
    result.stdout.fnmatch_lines(["*remove it if it is fixed*", "known growth: *`server`*"])
    result.stdout.fnmatch_lines(["* judged, 0 leaking, * known to leak, *"])


@pytest.mark.parametrize(("count", "is_fixed"), [(1, False), (3, False), (3, True)])
def test_a_list_that_gains_an_existing_object_is_found(pytester, count, is_fixed):
    pytester.makepyfile(
        test_app=f"""
        LISTENERS = []

        def test_listen():
            for _ in range({count}): LISTENERS.append(print)
            {"LISTENERS.clear()" * is_fixed}
        """
    )
    result = pytester.runpytest_subprocess("--leakgate")
    result.assert_outcomes(passed=int(is_fixed), failed=int(not is_fixed))
    if not is_fixed:
        result.stdout.fnmatch_lines(
            ["growth: *test_app.py:4, held by `test_app.LISTENERS`, in 1 *"]
        )


def test_a_test_that_cannot_be_repeated_keeps_its_result(pytester):
    pytester.makepyfile(test_app=ONCE)
    result = pytester.runpytest_subprocess("--leakgate")
    result.assert_outcomes(passed=4, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*OSError: its own*", "0 tests judged, 0 leaking, 4 not judged"])
    result = pytester.runpytest_subprocess("--leakgate", "-k", "test_call")
    assert result.ret == 1 and "no test was judged" in result.stdout.str()


@pytest.mark.parametrize(("use", "warnings"), [("pass", 1), ("steady(int, passes=64)", 0)])
def test_a_fixture_that_is_never_called(pytester, use, warnings):
    pytester.makepyfile(f"def test(steady): {use}")
    pytester.runpytest_subprocess().assert_outcomes(passed=1, warnings=warnings)


def test_an_error_in_leakgate_itself_fails_the_test(pytester):
    pytester.makepyfile("def test_first(): pass\ndef test_second(): pass")
    pytester.runpytest_subprocess("--leakgate").assert_outcomes(passed=2)
    pytester.makeconftest(
        "import leakgate._screening\nleakgate._screening.is_clean = lambda *_, **__: 1 / 0"
    )
    result = pytester.runpytest_subprocess("--leakgate")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*leakgate could not check this test*", "*ZeroDivisionError*"])
