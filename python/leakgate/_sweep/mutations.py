"""Changes a case's arguments in the ways that lead onto rare paths, and above all error paths."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from .._references import is_tensor
from .._storages import is_numpy_array
from .case import Argument, Case

HELPERS = {
    "Unconvertible": """
class Unconvertible:
    def fail(self, *arguments, **keywords):
        raise ValueError

    __array__ = __bool__ = __complex__ = __float__ = __index__ = __int__ = __iter__ = fail
    __add__ = __mul__ = __eq__ = __lt__ = __gt__ = __hash__ = __str__ = fail
""",
    "FailingSequence": """
class FailingSequence:
    def __len__(self):
        return 2

    def __getitem__(self, at):
        if at:
            raise ValueError
        return 1
""",
    "warnings_as_errors": """
@__import__("contextlib").contextmanager
def warnings_as_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield
""",
}


@dataclass(frozen=True, kw_only=True)
class Edits:
    """Those for one library. Each list of lists has one list for each sort of change."""

    imports: str = ""
    is_array: Callable[[object], bool] = lambda value: False
    of_arrays: Sequence[Sequence[str]] = ()
    overlaps: Sequence[str] = ()
    """Views of an earlier argument, which is `$`."""
    values: Sequence[str] = ()
    contexts: Sequence[str] = ()
    singletons: Sequence[str] = ()
    helpers: Mapping[str, str]


PLAIN = Edits(
    values=(
        *("None", "True", "0", "1", "-1", "2", "300", "-300", "2**62", "-(2**63)", "2**70"),
        *("0.5", "float('nan')", "1j", "''", "'text'", "'\\ud800'", "b'\\xff'", "...", "object()"),
        *("()", "(0, 0)", "(1, -1)", "[]", "[None]", "[[1], [1, 2]]", "{}", "slice(None)", "int"),
        *("[$]", "($, $)", "[$, None]", "[$, Unconvertible()]", "iter([$])", "$ * 2", "$ + 1"),
        *("$[:-1]", "$[:0]", "type('Subclass', (type($),), {})($)"),
        *("Unconvertible()", "Unconvertible()", "FailingSequence()"),
    ),
    contexts=("warnings_as_errors()",),
    singletons=("None", "True", "False", "NotImplemented", "...", "()", "int", "float", "object"),
    helpers=HELPERS,
)

NUMPY_DTYPES = (
    *("?", "i1", "u1", "i2", "i4", "i8", "u8", "f2", "f4", "f8", "g", "c8", "c16", "O"),
    *("S4", "U4", "T", "M8[D]", "M8[ns]", "m8[s]", "V8", "i4,f4", "i4,O", "(2,)f4"),
)

NUMPY = Edits(
    imports="import numpy as np",
    is_array=is_numpy_array,
    of_arrays=(
        [f"$.astype({it!r})" for it in NUMPY_DTYPES],
        [f"$.astype({it!r})" for it in ("O", "T", "U4", "i4,O", "M8[D]", "m8[s]")],
        ["$.astype($.dtype.newbyteorder())", "unaligned($)", "read_only($)"],
        ["$[:0]", "$[..., :0]", "$.ravel()[:1].reshape(())", "$.ravel()[0]"],
        ["$.ravel()", "$[None]", "$[..., None]", "$[:-1]", "np.tile($, 3)", "$.tolist()"],
        [
            "$.T",
            "$[::-1]",
            "$[..., ::2]",
            "np.asfortranarray($)",
            "np.broadcast_to($, (2, *$.shape))",
        ],
        ["$.view(ArraySubclass)", "np.ma.array($)", "np.asmatrix($)", "$.view(np.recarray)"],
        ["failing_later($)", "$.view(FailingWrap)", "Overriding()", "memoryview($)"],
        ["with_unconvertible($)", "np.full_like($, None, object)", "np.full_like($, 'x', 'U1')"],
        ["-$ - 9", "$ + 99", "$ * 0", "$ * np.nan"],
    ),
    overlaps=("$[::-1]", "$.T", "$[...]", "$[1:]"),
    values=(
        *("np.float32(1)", "np.int64(1)", "np.array(1)", "np.ones(3)", "np.ones((2, 3), int)"),
        *("np.array($)", "np.array($, object)", "np.datetime64('NaT', 's')", "np.str_('x')"),
        *(f"np.dtype({it!r})" for it in ("f4", ">i4", "O", "U2", "T", "M8[s]", "i4,O")),
    ),
    contexts=("np.errstate(all='raise')",),
    singletons=[
        form.format(f"np.dtype({code!r})")
        for code in "?bBhHiIlLqQefdgFDGOSUVMm"
        for form in ("{}", "{}.type", "type({})")
    ]
    + ["np.ndarray", "np.True_", "np.False_", "np.dtypes.StringDType", "np._NoValue"],
    helpers={
        "ArraySubclass": "\nclass ArraySubclass(np.ndarray):\n    pass\n",
        "FailingWrap": """
class FailingWrap(np.ndarray):
    def __array_wrap__(self, *arguments):
        raise ValueError
""",
        "failing_later": """
class FailingFinalize(np.ndarray):
    def __array_finalize__(self, source):
        if isinstance(source, FailingFinalize):
            raise ValueError


def failing_later(array):
    return array.view(FailingFinalize)
""",
        "Overriding": """
class Overriding:
    def __array_ufunc__(self, *arguments, **keywords):
        return NotImplemented

    __array_function__ = __array_ufunc__
""",
        "unaligned": """
def unaligned(array):
    copy = np.zeros(array.nbytes + 1, "u1")[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
""",
        "read_only": """
def read_only(array):
    array.flags.writeable = False
    return array
""",
        "with_unconvertible": """
def with_unconvertible(array):
    objects = array.astype(object, order="C")
    objects.reshape(-1)[-1:].fill(Unconvertible())
    return objects
""",
    },
)

TORCH_DTYPES = ("bool", "uint8", "int32", "int64", "half", "bfloat16", "float", "double", "cfloat")

TORCH = Edits(
    imports="import torch",
    is_array=is_tensor,
    of_arrays=(
        [f"$.to(torch.{it})" for it in TORCH_DTYPES],
        ["$[:0]", "$[..., :0]", "$.flatten()[0]"],
        ["$.flatten()", "$[None]", "$[..., None]", "$[:-1]", "$.tolist()"],
        ["$.mT", "$[..., ::2]", "$.expand(2, *$.shape)", "$[...]", "$.conj()"],
        ["$.as_subclass(TensorSubclass)", "torch.nn.Parameter($)", "$.as_subclass(FailingTensor)"],
        ["$.detach()", "$.detach().requires_grad_()", "$.detach().requires_grad_().clone()"],
        ["$.to_sparse()", "$.to('meta')", "$.cpu()"],
        ["-$ - 9", "$ + 99", "$ * 0", "$ * torch.nan"],
    ),
    overlaps=("$[...]", "$.mT", "$.detach()", "$ * 2"),
    values=("torch.ones(3)", "torch.tensor(1)", "torch.tensor($)", "torch.int8", "torch.cdouble"),
    contexts=("torch.no_grad()", "torch.inference_mode()", "torch.autocast('cpu')"),
    singletons=[
        f"torch.{it}"
        for it in (*TORCH_DTYPES, "int8", "cdouble", "strided", "sparse_coo", "Tensor", "Size")
    ]
    + ["torch.contiguous_format", "torch.preserve_format", "torch.channels_last"],
    helpers={
        "TensorSubclass": "\nclass TensorSubclass(torch.Tensor):\n    pass\n",
        "FailingTensor": """
class FailingTensor(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *arguments, **keywords):
        raise ValueError
""",
    },
)


class Mutator:
    def __init__(self, libraries: Sequence[Edits], keywords: Mapping[str, Sequence[str]]) -> None:
        self._libraries, self._keywords = libraries, keywords
        self._values = [value for it in libraries for value in it.values]
        self._contexts = [context for it in libraries for context in it.contexts]

    def _library_of(self, value: object) -> Edits | None:
        return next((it for it in self._libraries if it.is_array(value)), None)

    def _pairs(self, values: Sequence[object]) -> list[tuple[int, int]]:
        arrays = [at for at, value in enumerate(values) if self._library_of(value)]
        return list(itertools.combinations(arrays, 2))

    def aliased(self, case: Case, values: Sequence[object]) -> Iterator[Case]:
        """Each way to pass one array twice, among the first few."""
        for earlier, later in self._pairs(values)[:6]:
            yield case.edited(later, case.arguments[earlier].name)

    def mutated(self, case: Case, values: Sequence[object], callee: object, random: Random) -> Case:
        """`values` are the arguments of `case`."""
        for _ in range(random.choice((1, 1, 2, 2, 3, 4))):
            case = self._changed(case, values, callee, random)
        return case

    def _changed(
        self, case: Case, values: Sequence[object], callee: object, random: Random
    ) -> Case:
        draw, pairs = random.random(), self._pairs(values)
        if draw < 0.05:
            return replace(case, contexts=(*case.contexts, random.choice(self._contexts)))
        if draw < 0.25 or not case.arguments:
            return self._with_keyword(case, callee, random)
        if draw < 0.33 and pairs:
            earlier, later = random.choice(pairs)
            view = random.choice(("$", *(self._library_of(values[earlier]) or PLAIN).overlaps))
            return case.edited(later, view.replace("$", case.arguments[earlier].name))
        at = random.randrange(len(case.arguments))
        library = self._library_of(values[at]) if at < len(values) else None
        if library and draw < 0.9:
            edit = random.choice(random.choice(library.of_arrays))
            # Operands must often agree to get past the first checks.
            alike = [at for at, value in enumerate(values) if library.is_array(value)]
            for place in alike if draw < 0.5 else [at]:
                case = case.edited(place, edit)
            return case
        return case.edited(at, self._other_edit(values[at] if at < len(values) else None, random))

    def _other_edit(self, value: object, random: Random) -> str:
        if isinstance(value, (list, tuple)) and value and random.random() < 0.6:
            if library := self._library_of(value[-1]):
                edit = random.choice(random.choice(library.of_arrays))
                return f"[*$[:-1], {edit.replace('$', '$[-1]')}]"
            if len(self._libraries) > 1 and self._libraries[1] is NUMPY:
                return random.choice(random.choice(NUMPY.of_arrays)).replace("$", "np.array($)")
        return random.choice(self._values)

    def _with_keyword(self, case: Case, callee: object, random: Random) -> Case:
        try:
            parameters = inspect.signature(callee).parameters.values()  # type: ignore[arg-type]
            names = [it.name for it in parameters if it.default is not it.empty]
        except (TypeError, ValueError):
            names = list(self._keywords)
        names = [it for it in names if all(given.keyword != it for given in case.arguments)]
        # Other keywords may switch off a check that keeps the call safe.
        names = [it for it in names if "check" not in it and "unsafe" not in it]
        if not names:
            return case
        keyword, usual = random.choice(names), random.random() < 0.8
        source = random.choice((usual and self._keywords.get(keyword)) or self._values)
        argument = Argument(f"a{len(case.arguments)}", keyword, source.replace("$", "a0"))
        return replace(case, arguments=(*case.arguments, argument))
