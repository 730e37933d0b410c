"""Puts a producer and a consumer of DLPack through every life of a capsule."""

from __future__ import annotations

import contextlib
import gc
import itertools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._check import check
from ._dlpack_faults import Misuse, When, fault
from ._messages import Evidence, Fault
from ._native import Tap
from ._options import Options, settings_from
from ._references import is_tensor
from ._report import Report
from ._session import report_without_passes
from ._storages import Watch, is_numpy_array, watch

if TYPE_CHECKING:
    from typing_extensions import Unpack

Make = Callable[[], Any]
Consume = Callable[[Any], Any]


class _Offer:
    """Hands a consumer one capsule, whatever it asks for."""

    def __init__(self, capsule: object, device: object) -> None:
        self._capsule, self._device = capsule, device

    def __dlpack__(self, *arguments: object, **wishes: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> object:
        return self._device


def _export(array: Any, versioned: bool) -> object:
    return array.__dlpack__(max_version=(1, 0)) if versioned else array.__dlpack__()


def _samples(producer: ModuleType | Make) -> dict[str, Make]:
    if isinstance(producer, ModuleType):
        ones: Any = getattr(getattr(producer, "numpy", producer), "ones", None)
        ones = getattr(producer, "ones", ones)
        if ones is None:
            raise TypeError(
                f"`{producer.__name__}` has no `ones`; give a function that makes an array"
            )
        makers: dict[str, Make] = {
            "a matrix": lambda: ones((4, 256)),
            "a scalar": lambda: ones(()),
            "an empty array": lambda: ones((0,)),
        }
    else:
        makers = {"the array": producer}
    first = next(iter(makers.values()))
    if not hasattr(first(), "__dlpack__"):
        raise TypeError("the producer must give an object that has `__dlpack__`")
    return makers | {"a strided view": lambda: first()[::2], "an empty view": lambda: first()[:0]}


class _Case:
    """One kind of array through one struct."""

    def __init__(self, name: str, make: Make, versioned: bool, consume: Consume) -> None:
        self.name = f"{name} in the {'versioned' if versioned else 'legacy'} struct"
        self.make, self.versioned, self.consume = make, versioned, consume
        self.faults: list[tuple[Misuse, When]] = []
        self.is_accepted = False
        self.refusal: str | None = None
        # Each tap with what was done, and each watch that must be gone in the end.
        self._taps: list[tuple[Tap, When]] = []
        self._watches: list[tuple[Watch, When]] = []
        self._device = make().__dlpack_device__()
        tap = Tap(_export(make(), versioned))
        tap.release()
        if tap.is_versioned != versioned:
            raise BufferError("the producer gives the other struct")

    def _watch(self, array: object) -> Watch | None:
        """Only if it dies when it is not exported, as the producer may keep it."""
        plain = watch(self.make())
        found = watch(array) if plain is not None and plain.is_gone() else None
        return found if found and (found.bytes or not is_tensor(array)) else None

    def _tap(self, life: When) -> Tap:
        self._taps.append((Tap(_export(self.make(), self.versioned)), life))
        return self._taps[-1][0]

    def _import(self, capsule: object) -> Any:
        """`None` if it is refused."""
        try:
            return self.consume(_Offer(capsule, self._device))
        except Exception as error:
            self.refusal = self.refusal or f"{type(error).__name__}: {error}"
            return None

    def try_producer(self) -> None:
        for life in (When.UNCONSUMED, When.DELETED):
            array = self.make()
            found, is_exact = self._watch(array), is_tensor(array) or is_numpy_array(array)
            capsule = _export(array, self.versioned)
            tap = Tap(capsule) if life is When.DELETED else None
            del array
            if tap is not None:
                del capsule
            if found and is_exact and found.is_gone():
                self.faults.append((Misuse.FREES, When.ALWAYS))
                return
            capsule = None
            if tap is not None:
                tap.release()
            self._watches += [(found, life)] if found else []

    def _shares_memory(self, imported: Any, tap: Tap) -> bool:
        """A consumer that copies may call the deleter at once."""
        for versioned in (True, False):
            with contextlib.suppress(Exception):
                again = Tap(_export(imported, versioned))
                again.release()
                return again.address == tap.address and 0 not in imported.shape
        return False

    def _check_in_use(self, imported: object, tap: Tap, when: When) -> None:
        if tap.calls and self._shares_memory(imported, tap):
            self.faults.append((Misuse.DELETES_EARLY, when))

    def try_consumer(self) -> None:
        tap = self._tap(When.IMPORTED)
        imported = self._import(tap.capsule())
        if imported is None:
            self._taps[-1] = (tap, When.REFUSED)
            return
        self.is_accepted = True
        self._check_in_use(imported, tap, When.ARRAY_LIVES)
        with contextlib.suppress(Exception):
            imported = imported[...]
        self._check_in_use(imported, tap, When.VIEW_LIVES)
        last_owner = [imported]
        del imported
        _drop_on_thread(last_owner)

        capsule = self._tap(When.OUTLIVED).capsule()
        self._import(capsule)
        capsule = self._tap(When.IMPORTED_TWICE).capsule()
        imports = [self._import(capsule), self._import(capsule)]
        if imports[1] is not None:
            self.faults.append((Misuse.REIMPORTS, When.ALWAYS))
        flaws = {"dtype": When.BAD_DTYPE, "device": When.BAD_DEVICE, "version": When.BAD_VERSION}
        for flaw in list(flaws)[: 2 + self.versioned]:
            self._import(self._tap(flaws[flaw]).capsule(flaw))

    def nudge(self) -> None:
        """A library may put a release off until its next call."""
        self._import(Tap(_export(self.make(), self.versioned)).capsule())

    def conclude(self) -> None:
        for tap, life in self._taps:
            if tap.calls != 1:
                how = Misuse.DELETES_TWICE if tap.calls else Misuse.NEVER_DELETES
                self.faults.append((how, life))
            if tap.calls:
                tap.release()
        for found, life in self._watches:
            if not found.is_gone():
                self.faults.append((Misuse.KEEPS, life))

    def live(self, order: tuple[int, ...]) -> None:
        """With nothing in between, so that it shows what the two leak themselves."""
        _export(self.make(), self.versioned)
        array = self.make()
        capsule = _export(array, self.versioned)
        parts = [array, capsule, self._import(capsule)]
        del array, capsule
        for place in order:
            parts[place] = None


def _drop_on_thread(last_owner: list[object]) -> None:
    thread = threading.Thread(target=last_owner.clear)
    thread.start()
    thread.join()


def _faults(runs: list[_Case]) -> list[Fault]:
    cases: dict[tuple[Misuse, When], list[str]] = {}
    for case in runs:
        for found in dict.fromkeys(case.faults):
            cases.setdefault(found, []).append(case.name)
    return [fault(misuse, when, names) for (misuse, when), names in cases.items()]


def check_dlpack(
    producer: ModuleType | Callable[[], object],
    consumer: ModuleType | Callable[[Any], object],
    /,
    **options: Unpack[Options],
) -> Report:
    """Checks that each deleter runs once and after the last use, and that nothing grows.

    `producer` is a library such as `numpy`, or a function that makes a new array. `consumer` is a
    library, or a function like its `from_dlpack`. The options are those of `check`.
    """
    consume = getattr(consumer, "from_dlpack", None) or getattr(
        getattr(consumer, "dlpack", None), "from_dlpack", consumer
    )
    if not callable(consume) or not (callable(producer) or isinstance(producer, ModuleType)):
        raise TypeError(
            "it takes two libraries, or a function that makes an array and one that imports it"
        )
    settings, runs, refusal = settings_from(options), [], None
    for (name, make), versioned in itertools.product(_samples(producer).items(), (False, True)):
        try:
            runs.append(_Case(name, make, versioned, consume))
        except Exception as error:
            refusal = refusal or f"{type(error).__name__}: {error}"
    for case in runs:
        case.try_producer()
        if not case.faults:
            case.try_consumer()
    for case in runs[:1]:
        case.nudge()
    gc.collect()
    for case in runs:
        case.conclude()
    if faults := _faults(runs):
        return report_without_passes(settings, Evidence(faults=faults))
    if not any(case.is_accepted for case in runs):
        side = "the consumer refused every capsule" if runs else "no export worked"
        cause = runs[0].refusal if runs else refusal
        return report_without_passes(
            settings, Evidence(undecided=f"{side} ({cause})" if cause else side)
        )
    orders = itertools.cycle(itertools.permutations(range(3)))

    def every_life() -> None:
        order = next(orders)
        for case in runs:
            case.live(order)

    return check(every_life, **options)
