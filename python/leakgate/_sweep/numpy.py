"""NumPy's catalogue: ufuncs, array methods, and the calls of its docs and tests."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.lib.recfunctions

from . import numpy_examples
from .case import CALL, METHOD, Case, arguments_of
from .catalogue import Catalogue
from .mutations import NUMPY_DTYPES
from .numpy_examples import family_of, is_left_out, resolved

_MODULES = (
    *("np", "np.linalg", "np.fft", "np.strings", "np.char", "np.rec", "np.ma", "np.random"),
    *("np.polynomial.polynomial", "np.polynomial.chebyshev", "np.lib.recfunctions"),
)
_TESTED = ("_core", "core", "lib", "linalg", "fft", "ma", "polynomial", "random")
_CASES_KEPT = 300
_MATRIX = "np.arange(1.0, 10.0).reshape(3, 3)"
_INDICES = "np.array([0, 2, 1])"
_OPERATORS = "getitem setitem contains iadd imul imatmul ipow add mod divmod pow matmul eq lt neg"
_OPERATORS += " bool int float complex index iter array copy deepcopy reduce dlpack repr str format"
_RECEIVERS = {
    "np.ndarray": _MATRIX,
    "np.flatiter": f"{_MATRIX}.flat",
    "np.float64": "np.float64(1.5)",
    "np.dtype": "np.dtype('i4,f8')",
}
_DTYPES = [repr(it) for it in (*NUMPY_DTYPES, ">f8")]
_KEYWORDS = {
    "axis": ("0", "-1", "None", "(0, 1)", "9"),
    "casting": ("'no'", "'safe'", "'unsafe'", "'same_value'"),
    "copy": ("False", "True"),
    "dtype": _DTYPES,
    "initial": ("0", "None", "'text'"),
    "keepdims": ("True",),
    "mode": ("'wrap'", "'clip'", "'raise'"),
    "order": ("'F'", "'K'", "'f0'"),
    "out": (
        *("$", "$[::-1]", "np.zeros_like($)", "np.zeros_like($, 'O')", "np.zeros_like($, '>f4')"),
        *("np.zeros_like($, 'i1')", "np.zeros(())", "np.zeros(3)", "np.zeros(3, '>f4')", "..."),
    ),
    "where": ("False", "np.ones_like($, bool)", "np.ones(3, bool)", "np.ones(3)"),
}

Named = tuple[str, Case]


def _call(path: str, *sources: str) -> Named:
    return path, Case(family_of(path), path, arguments_of(list(sources), {}), CALL)


def _of_ufunc(path: str, ufunc: Any) -> Iterator[Named]:
    codes = list(dict.fromkeys(it.split("->")[0] for it in ufunc.types)) or ["U" * ufunc.nin]
    for inputs in dict.fromkeys([codes[0], codes[len(codes) // 2], codes[-1]]):
        dtypes = [code + "8[s]" * (code in "mM") for code in inputs]
        operands = [f"{_MATRIX}.astype('i8').astype({it!r})" for it in dtypes]
        yield _call(path, *operands)
        if ufunc.signature is None and ufunc.nout == 1 and ufunc.nin <= 2:
            yield _call(f"{path}.at", operands[0], _INDICES, *operands[1:])
            if ufunc.nin == 2:
                yield _call(f"{path}.reduce", operands[0])
                yield _call(f"{path}.accumulate", operands[0])
                yield _call(f"{path}.reduceat", operands[0], _INDICES)
                yield _call(f"{path}.outer", *operands)


def _of_methods(owner: str, receiver: str) -> Iterator[Named]:
    operators = [f"__{it}__" for it in _OPERATORS.split()]
    for method in dir(resolved(owner)):
        name = f"{owner}.{method}"
        if callable(resolved(name)) and (method in operators or not is_left_out(method)):
            for rest in (
                [],
                ["1"],
                [_INDICES],
                [_MATRIX],
                [_INDICES, "2.0"],
                ["np.s_[1:]", _MATRIX],
            ):
                yield name, Case(name, method, arguments_of([receiver, *rest], {}), METHOD)
            yield from numpy_examples.in_docstring(resolved(name).__doc__ or "")


def _all_cases() -> Iterator[Named]:
    for module in filter(resolved, _MODULES):
        for name in getattr(resolved(module), "__all__", ()):
            path = f"{module}.{name}"
            if callable(function := resolved(path)) and not is_left_out(name):
                yield from numpy_examples.in_docstring(function.__doc__ or "")
                if isinstance(function, np.ufunc):
                    yield from _of_ufunc(path, function)
                elif function is not np.ndarray:
                    yield _call(path, _MATRIX)
                    yield _call(path, _MATRIX, _INDICES)
    for owner, receiver in _RECEIVERS.items():
        yield from _of_methods(owner, receiver)
    for package in _TESTED:
        for file in sorted(Path(np.__file__).parent.glob(f"{package}/tests/test_*.py")):
            yield from numpy_examples.in_source(file.read_bytes())


def _kept(cases: list[Case], device: str) -> list[Case]:
    return cases


def load() -> Catalogue:
    by_name = defaultdict[str, dict[Case, None]](dict)
    for name, case in _all_cases():
        if not case.is_large():
            by_name[name][case] = None
    entries = {}
    for name, cases in by_name.items():
        # The docs come first. The tests are thinned evenly, so that each file has its share.
        first, rest = list(cases)[:12], list(cases)[12:]
        entries[name] = functools.partial(_kept, first + rest[:: 1 + len(rest) // _CASES_KEPT])
    return Catalogue(
        title=f"numpy {np.__version__}",
        prelude="import numpy as np\nimport numpy.lib.recfunctions",
        entries=dict(entries),
        keywords=dict(_KEYWORDS),
    )
