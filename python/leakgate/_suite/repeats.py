"""Runs a test again with fresh fixtures, and tells what pytest keeps of that from a leak.

pytest has no public way to run an item twice, so this uses its private state.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import shutil
import signal
import sys
import sysconfig
import threading
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Literal

import pytest
from _pytest import junitxml

from .._harness import Harness
from .._messages import Group, Stack
from .._references import CONTAINERS, is_namespace
from .._roots import Named

_PACKAGES = ("_pytest", "pytest", "pluggy", "xdist", "execnet", "coverage")
_STANDARD = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen ", "<string>")
_OWN = os.path.dirname(os.path.dirname(__file__))
# Only the first run is reported. Subtests are reported from inside a test.
_SILENCED = ("pytest_runtest_logreport", "pytest_warning_recorded", "pytest_exception_interact")


DOCTEST_GLOBALS = pytest.StashKey[dict[str, object]]()
"""A doctest's run clears them, so they are copied before it."""


class Unrepeatable(Exception):
    """A repeat did not pass."""


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """A repeat may wait for ever for what the first run has used up."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGALRM, give_up)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


class Repeats:
    """Call it once the test has run, and before its teardown. It leaves the test in that state."""

    def __init__(self, item: Any, seconds_max: float) -> None:
        """A repeat that takes longer is given up."""
        self._seconds_max = seconds_max
        self._item, self.count, self._has_failed = item, 0, False
        self.teardown_error: BaseException | None = None
        """That of the first run, which is the test's own."""
        self._records = [item._report_sections, item.user_properties, item.own_markers]
        if junit := item.config.stash.get(junitxml.xml_key, None):
            self._records.append(junit.global_properties)
        self._lengths = list(map(len, self._records))
        # A check takes the user's file and variables from here.
        self.__wrapped__ = getattr(item, "function", None) or print
        self.__signature__ = inspect.Signature()

    @contextlib.contextmanager
    def unreported(self) -> Iterator[None]:
        manager = self._item.config.pluginmanager
        inner = manager._inner_hookexec

        def call_hook(name: str, hooks: object, arguments: Any, is_first: bool) -> object:
            if name not in _SILENCED:
                return inner(name, hooks, arguments, is_first)
            self._has_failed |= name == _SILENCED[0] and arguments["report"].failed
            return []

        manager._inner_hookexec = call_hook
        try:
            yield
        finally:
            manager._inner_hookexec = inner

    def __call__(self) -> None:
        item = self._item
        self.count += 1
        with warnings.catch_warnings(record=True), _time_limit(self._seconds_max):
            teardown_error = self._tear_down()
            # Plugins expect a setup before the teardown that pytest has yet to run.
            setup_error = self._set_up()
            error = teardown_error or setup_error or self._run("call")
            if error or self._has_failed:
                with contextlib.suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
                    item.session._setupstate.teardown_exact(item.parent)
        self._drop_records()
        if error or self._has_failed:
            raise Unrepeatable(type(error or AssertionError()).__name__)

    def _run(
        self, when: Literal["setup", "call", "teardown"], **more: object
    ) -> BaseException | None:
        """Plugins and fixtures may read the report of each phase, so it is made."""
        item = self._item
        hook = functools.partial(getattr(item.ihook, f"pytest_runtest_{when}"), item=item, **more)
        call = pytest.CallInfo.from_call(hook, when, (KeyboardInterrupt, pytest.exit.Exception))
        self._has_failed |= not item.ihook.pytest_runtest_makereport(item=item, call=call).passed
        return call.excinfo.value if call.excinfo else None

    def _tear_down(self) -> BaseException | None:
        item = self._item
        folder = getattr(item, "funcargs", {}).get("tmp_path")
        error = self._run("teardown", nextitem=item.parent)
        if self.count == 1:
            self.teardown_error, self._lengths = error, list(map(len, self._records))
        elif folder is not None and self._has_pytests_tmp_path():
            shutil.rmtree(folder, ignore_errors=True)
        return error

    def _has_pytests_tmp_path(self) -> bool:
        """A suite may have a fixture of its own by that name."""
        definition = self._item._request._fixture_defs.get("tmp_path")
        return definition is not None and definition.func.__module__ == "_pytest.tmpdir"

    def _set_up(self) -> BaseException | None:
        item = self._item
        if isinstance(item, pytest.Function) and isinstance(item.parent, pytest.Class):
            item.__dict__.pop("_instance", None)
            item._obj = None
        if DOCTEST_GLOBALS in item.stash:
            item.dtest.globs.update(item.stash[DOCTEST_GLOBALS])
        if hasattr(item, "_initrequest"):
            item._initrequest()
        return self._run("setup")

    def _drop_records(self) -> None:
        for record, length in zip(self._records, self._lengths, strict=True):
            del record[length:]
        # A fixture of a wider scope keeps a finalizer for each fixture that has asked for it.
        for definition in self._definitions():
            if definition.scope != "function":
                finalizers = definition._finalizers
                while finalizers and _ends_function_fixture(finalizers[-1]):
                    finalizers.pop()

    def _definitions(self) -> list[Any]:
        return list(getattr(getattr(self._item, "_request", None), "_fixture_defs", {}).values())

    def lasting_fixtures(self) -> list[Named]:
        lasting = (it for it in self._definitions() if it.scope != "function" and it.cached_result)
        return [(it.argname, it.cached_result[0]) for it in lasting]


def _ends_function_fixture(finalizer: object) -> bool:
    owner = getattr(getattr(finalizer, "func", None), "__self__", None)
    return isinstance(owner, pytest.FixtureDef) and owner.scope == "function"


@functools.cache
def _plugin_modules(config: pytest.Config) -> set[str]:
    """A library that brings a plugin may be the one under test, so only that module counts."""
    plugins = (plugin for plugin, _ in config.pluginmanager.list_plugin_distinfo())
    return {it.__name__ for it in plugins if isinstance(it, ModuleType)}


class SuiteHarness(Harness):
    # `pytest.raises` ties a test's frame into a cycle.
    judges_cycles = False
    # The first run has been a warm-up too. A list has room for a multiple of four entries, so with
    # four runs of each test, it would only ever be enlarged in a first run.
    warmup, quiet_calls = 1, 3
    patience = 2.0
    warmup_option = "a `@pytest.mark.leakgate(warmup=N)`"

    def __init__(self, config: pytest.Config, repeats: Repeats) -> None:
        self._config, self._repeats = config, repeats

    def _is_pytests(self, module: object) -> bool:
        name = str(module)
        package = name.split(".")[0]
        is_plugin = package.startswith("pytest_") or name in _plugin_modules(self._config)
        return package in _PACKAGES or is_plugin

    @functools.cached_property
    def _files(self) -> set[object]:
        modules = [it for name, it in sys.modules.copy().items() if self._is_pytests(name)]
        return {getattr(it, "__file__", None) for it in modules}

    def roots(self) -> list[Named]:
        return self._repeats.lasting_fixtures()

    def has_made(self, stack: Stack) -> bool:
        def is_harness(file: str) -> bool:
            is_standard = file.startswith(_STANDARD) and "-packages/" not in file
            return is_standard or file in self._files or file.startswith(_OWN)

        return bool(stack) and all(is_harness(file) for file, _ in stack)

    def holds(self, group: Group) -> bool:
        """It goes by the nearest object or module that has the container."""
        for obj in reversed(group["path"][: group["container"] + 1]):
            if type(obj) is dict and is_namespace(obj):
                return self._is_pytests(obj["__name__"])
            if type(obj) not in CONTAINERS and type(obj).__module__ not in ("builtins", "_io"):
                return self._is_pytests(type(obj).__module__)
        return False
