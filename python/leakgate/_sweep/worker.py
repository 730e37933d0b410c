"""Answers the command's requests. `crates/cli/src/sweep/protocol.rs` has the same messages."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import gc
import importlib
import json
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from random import Random
from typing import Any

from . import mutations, script, user
from .case import METHOD, Case
from .catalogue import BadCatalogueError, Catalogue
from .trial import NotJudgedError, Symptom, Trial, is_mortal

_MEMORY_MAX, _FILE_BYTES_MAX = 2 << 30, 64 << 20
_LARGE_CASE_SECONDS = 0.5
# A fresh worker is rid of what earlier cases have leaked or changed.
_WORKER_SECONDS = 30
_MUTANTS_MIN, _MUTANTS_IN_A_ROUND_MIN, _MUTANTS_MAX = 32, 4000, 1000
_JUDGED, _NOT_JUDGED, _SEEN_AGAIN = range(3)


def _matches(name: str, pattern: str) -> bool:
    names = (name, name.replace("np.", "numpy.", 1))
    return any(pattern in it or fnmatch.fnmatchcase(f".{it}", f"*.{pattern}") for it in names)


class Worker:
    """The fork server makes it, and each worker then answers one request."""

    def __init__(self, source: str, native: dict[str, Callable[..., None]]) -> None:
        self._native, self._problem = native, None
        self._seen: set[str] = set()
        self._namespace: dict[str, Any] = {"__name__": "catalogue", "__file__": source}
        warnings.simplefilter("ignore")
        try:
            self._load(source)
        except BadCatalogueError as error:
            self._problem = str(error)
            return
        gc.collect()
        gc.freeze()
        gc.disable()

    def _load(self, source: str) -> None:
        self._catalogue: Catalogue
        if source in ("numpy", "torch"):
            self._catalogue = importlib.import_module(f"{__package__}.{source}").load()
            exec(self._catalogue.prelude, self._namespace)
            names = [source]
        else:
            self._catalogue = user.load(source, self._namespace)
            names = [name for name in ("numpy", "torch") if name in sys.modules]
        libraries = [mutations.PLAIN, *(getattr(mutations, name.upper()) for name in names)]
        self._mutator = mutations.Mutator(libraries, self._catalogue.keywords)
        imports = ["import sys", "import warnings", *(it.imports for it in libraries[1:])]
        prelude = self._catalogue.prelude
        self._prelude = "\n".join(
            [prelude, *(it for it in imports if it not in prelude.splitlines())]
        )
        self._helpers = {key: text for it in libraries for key, text in it.helpers.items()}
        self._helpers |= self._catalogue.helpers
        exec(
            compile("\n".join([*imports, *self._helpers.values()]), "<helpers>", "exec"),
            self._namespace,
        )
        self._singletons: dict[str, object] = {}
        for expression in (expression for it in libraries for expression in it.singletons):
            # An older release may lack it.
            with contextlib.suppress(AttributeError):
                value = eval(expression, self._namespace)
                if is_mortal(value) and value is eval(expression, self._namespace):
                    self._singletons[expression] = value

    def _send(self, tag: str, **fields: object) -> None:
        self._native["send"](
            json.dumps({"tag": tag, **fields}, ensure_ascii=False).encode(errors="replace").decode()
        )

    def answer(self, scratch: str, text: str) -> None:
        request = json.loads(text)
        if self._problem is not None:
            return self._send("bad-catalogue", problem=self._problem)
        os.chdir(scratch)
        self._seen.update(request.pop("seen", ()))
        self._limit_resources()
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        try:
            getattr(self, f"_{request.pop('tag')}")(**request)
        except BadCatalogueError as error:
            self._send("bad-catalogue", problem=str(error))
        except Exception:
            self._send("failed", problem=traceback.format_exc())

    def _limit_resources(self) -> None:
        with open("/proc/self/statm") as file:
            data = int(file.read().split()[5]) * resource.getpagesize()
        limits = {resource.RLIMIT_FSIZE: _FILE_BYTES_MAX, resource.RLIMIT_CORE: 0}
        # A GPU's driver maps far more than it uses.
        if self._device == "cpu":
            limits[resource.RLIMIT_DATA] = data + _MEMORY_MAX
        for name, limit in limits.items():
            hard = resource.getrlimit(name)[1]
            resource.setrlimit(name, (limit if hard < 0 else min(limit, hard), hard))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)

    @functools.cached_property
    def _device(self) -> str:
        """Asking starts the GPU's driver, which must not be done before a fork."""
        return self._catalogue.device()

    def _names(self, only: str | None) -> list[str]:
        return [it for it in self._catalogue.entries if only is None or _matches(it, only)]

    def _describe(self, only: str | None) -> None:
        if not self._names(only):
            example, title = next(iter(self._catalogue.entries)), self._catalogue.title
            raise BadCatalogueError(f"no callable of {title} matches `{only}`; one is `{example}`")
        title = self._catalogue.title + " on the GPU" * (self._device != "cpu")
        self._send("described", title=title, callables=self._names(only))

    def _trial(self, case: Case, head: str = "") -> Trial:
        return Trial(case, self._namespace, self._singletons, self._native["beat"], head)

    def _symptom(self, case: Case) -> Symptom | None:
        """The alarm ends this process, and the case is then not judged."""
        is_hurried = case.is_large() or f"{case.family} crashes" in self._seen
        signal.setitimer(signal.ITIMER_REAL, _LARGE_CASE_SECONDS * is_hurried)
        try:
            trial = self._trial(case)
            trial.protect()
            if trial.is_large:
                signal.setitimer(signal.ITIMER_REAL, _LARGE_CASE_SECONDS)
            trial.run()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        symptom = trial.symptom(self._seen)
        shared = [it for it in case.contexts if it in self._catalogue.shared_contexts]
        if symptom and shared:
            others = tuple(it for it in case.contexts if it not in shared)
            if not self._symptom(replace(case, contexts=others)):
                return replace(symptom, keys=shared[:1], place=shared[0])
        return symptom

    def _inspected(self, case: Case) -> tuple[Sequence[object], object] | None:
        """Its arguments and its callee."""
        own = dict(self._namespace)
        self._native["beat"]()
        try:
            exec("\n".join([*case.constants, case.functions()]), own)
            values = own["arguments"]()
            is_method = case.template == METHOD
            return values, getattr(values[0], case.callee) if is_method else eval(case.callee, own)
        except Exception:
            return None

    def _mutants(
        self, cases: Sequence[Case], turn: int, count: int, random: Random
    ) -> Iterator[Case]:
        cases = [it for it in cases if not self._catalogue.is_unsafe(it) and not it.is_large()]
        inspected = functools.cache(self._inspected)
        if turn == 1:
            for case in cases[:_MUTANTS_MIN]:
                if found := inspected(case):
                    yield from self._mutator.aliased(case, found[0])
        for _ in range(count if cases else 0):
            if found := inspected(case := random.choice(cases)):
                yield self._mutator.mutated(case, *found, random)

    def _search(
        self,
        seed: int,
        only: str | None,
        units: list[int],
        position: int,
        note: str,
    ) -> None:
        """A unit is one callable in one round. The first round has the catalogue's own cases."""
        names, deadline = self._names(only), time.monotonic() + _WORKER_SECONDS
        Random(seed).shuffle(names)
        count = min(max(_MUTANTS_MIN, _MUTANTS_IN_A_ROUND_MIN // len(names)), _MUTANTS_MAX)
        in_hand = os.open(note, os.O_WRONLY)
        for unit in range(*units):
            self._native["reach"](unit, position)
            if time.monotonic() > deadline:
                return self._send("paused")
            os.ftruncate(in_hand, 0)
            turn, name = unit // len(names), names[unit % len(names)]
            cases = self._catalogue.entries[name](self._device)
            if turn > 0:
                cases = list(
                    dict.fromkeys(self._mutants(cases, turn, count, Random(f"{seed} {unit}")))
                )
            is_reached = False
            for at, case in list(enumerate(cases))[position:]:
                self._native["reach"](unit, at)
                self._note(in_hand, case)
                try:
                    symptom = self._symptom(case)
                except NotJudgedError:
                    self._native["count"](_NOT_JUDGED)
                    continue
                self._native["count"](_JUDGED)
                if not is_reached:
                    self._send("reached", callable=name)
                is_reached = True
                if symptom and not self._is_seen(symptom):
                    with contextlib.suppress(NotJudgedError):
                        if (
                            not symptom.place
                            and (alone := self._symptom(case.without_call()))
                            and not alone.place
                        ):
                            symptom = alone
                            self._note(in_hand, case.without_call())
                    if not self._is_seen(symptom):
                        return self._send("judged", symptom=asdict(symptom))
                if symptom:
                    self._native["count"](_SEEN_AGAIN)
                    self._send("seen-again", keys=symptom.keys, name=case.name)
            position = 0
        return self._send("exhausted")

    def _is_seen(self, symptom: Symptom) -> bool:
        return not self._seen.isdisjoint(symptom.keys)

    def _note(self, descriptor: int, case: Case) -> None:
        """The command reads it if this process dies."""
        fields = vars(case) | {"arguments": list(map(vars, case.arguments))}
        text = json.dumps({"case": fields, "family": case.family, "is_large": case.is_large()})
        os.ftruncate(descriptor, os.pwrite(descriptor, text.encode(), 0))

    def _script(self, case: Case, oracle: str) -> str:
        return (
            script.head(case, self._prelude, self._helpers) + case.functions() + script.tail(oracle)
        )

    def _attempt(self, case: dict[str, Any]) -> None:
        parsed = Case.from_json(case)
        smaller, crash = list(map(asdict, parsed.smaller())), self._script(parsed, script.CRASH)
        self._send(
            "attempting",
            name=parsed.name,
            family=parsed.family,
            smaller=smaller,
            functions=parsed.functions(),
            script=crash,
        )
        try:
            symptom = self._symptom(parsed)
        except NotJudgedError:
            symptom = None
        self._send("judged", symptom=symptom and asdict(symptom))

    def _confirm(self, case: dict[str, Any], symptom: dict[str, Any]) -> None:
        parsed, found = Case.from_json(case), Symptom(**symptom)
        trial = self._trial(parsed, script.head(parsed, self._prelude, self._helpers))
        trial.protect()
        passes = trial.check(found)
        oracle = (
            script.CYCLE if found.sort == "cycle" else script.growth(max(16, min(passes, 1000)))
        )
        oracle = script.references(found.drifting) if found.drifting else oracle
        self._send("confirmed", script=self._script(parsed, oracle))
