"""PyTorch's catalogue: its own `OpInfo`, `ModuleInfo` and `OptimizerInfo` entries."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from .case import CALL, METHOD, Case, arguments_of
from .catalogue import Catalogue
from .torch_literals import Literals, UnwritableError

_SAMPLES, _SAMPLES_READ, _ERRORS = 3, 24, 8
_PRELUDE = "import copy\nimport io\nimport pickle\nfrom math import inf, nan\n\nimport torch"
_HELPERS = {
    "op_info": """
def op_info(name):
    # PyTorch's test code imports `expecttest`, which its wheel does not require.
    import importlib.util

    if "expecttest" not in sys.modules and not importlib.util.find_spec("expecttest"):
        sys.modules["expecttest"] = type(sys)("expecttest")
        sys.modules["expecttest"].TestCase = __import__("unittest").TestCase
    from torch.testing._internal.common_methods_invocations import op_db

    return next((it for it in op_db if it.full_name == name), None)
""",
    "in_graph": """
def in_graph(value):
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in in_graph(item)]
    return [value] if isinstance(value, torch.Tensor) and value.requires_grad else []
""",
    "loss_of": "\ndef loss_of(value):\n    return sum(it.sum().abs() for it in in_graph(value))\n",
    "saved": """
def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())
""",
}
_KEYWORDS = {
    "dim": ("0", "-1", "9", "(0, 1)"),
    "dtype": ("torch.double", "torch.int64", "torch.cfloat"),
    "keepdim": ("True",),
    "out": ("$", "torch.empty(0)", "torch.empty_like($)"),
}
_UNSAFE = re.compile("unsafe|as_strided|sparse|resize|segment_reduce|(^|[.])_[a-z]")


def _backward(call: str) -> str:
    return f"loss_of({call}).backward()"


def _twice_backward(call: str) -> str:
    return (
        f"loss, inputs = loss_of({call}), in_graph([{{names}}])\n"
        "gradients = torch.autograd.grad(loss, inputs, create_graph=True, allow_unused=True)\n"
        "loss.backward(retain_graph=True)\n"
        "loss_of(gradients).backward()"
    )


def _some(make: Callable[[], Iterable[Any]], count: int) -> list[Any]:
    """Spread over the first few. An entry may have none for this device or dtype."""
    torch.manual_seed(0)
    found: list[Any] = []
    with contextlib.suppress(Exception):
        found.extend(itertools.islice(make(), _SAMPLES_READ))
    return found[:: -(-len(found) // count) or 1]


def _written(
    family: str, callee: str, device: str, values: list[Any], keywords: Any, *, grad: bool
) -> Iterator[Case]:
    """Nothing if it cannot be written."""
    literals = Literals(device)
    with contextlib.suppress(UnwritableError):
        sources = [literals.of(it, grad) for it in values]
        named = {key: literals.of(it, grad) for key, it in keywords.items()}
        constants = [f"operation = {callee}"] if callee.startswith("op_info") else []
        callee = "operation" if constants else callee
        yield Case(
            family, callee, arguments_of(sources, named), CALL, (*constants, *literals.constants)
        )


def _public(name: str) -> Any:
    return functools.reduce(lambda owner, it: getattr(owner, it, None), name.split("."), torch)


def _callee_of(op: Any) -> str:
    # The wrapper of a random operation only sets the seed.
    is_wrapped = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())
    for name in (op.name, f"Tensor.{op.name}"):
        if _public(name) is op.op or (is_wrapped and callable(_public(name))):
            return f"torch.{name}"
    return f"op_info({op.full_name!r}).op"


def _in_place(op: Any, case: Case) -> Case:
    method, first = f"{op.name}_", case.arguments[0]
    # Autograd refuses to change a leaf.
    source = first.source + ".clone()" * first.source.endswith(".requires_grad_()")
    case = replace(case.with_argument(0, replace(first, source=source)), family=f"{case.family}_")
    if op.inplace_variant is getattr(torch.Tensor, method, None):
        return replace(case, callee=method, template=METHOD)
    operation = f"in_place = op_info({op.full_name!r}).inplace_variant"
    return replace(case, callee="in_place", constants=(operation, *case.constants))


def _empty_like(result: Any) -> Any:
    is_one = isinstance(result, torch.Tensor)
    return torch.empty(0, dtype=result.dtype) if is_one else tuple(map(_empty_like, result))


def _out_of(op: Any, values: list[Any], keywords: Any) -> Any:
    with contextlib.suppress(Exception), torch.no_grad():
        return _empty_like(op.op(*values, **keywords))


def _of_operation(op: Any, device: str) -> Iterator[Case]:
    dtypes = op.supported_dtypes(device)
    usual = (torch.float32, torch.complex64, torch.int64, *sorted(dtypes, key=str))
    dtype = next((it for it in usual if it in dtypes), torch.float32)
    has_grad = op.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
    written = functools.partial(_written, f"torch.{op.name}", _callee_of(op), device)
    for sample in _some(lambda: op.sample_inputs("cpu", dtype, requires_grad=has_grad), _SAMPLES):
        values = [sample.input, *sample.args]
        yield from written(values, sample.kwargs, grad=False)
        for case in written(values, sample.kwargs, grad=True):
            if has_grad:
                # The first abandons its graph.
                yield from (
                    replace(case, template=form(CALL)) for form in (str, _backward, _twice_backward)
                )
            if op.inplace_variant:
                yield (changing := _in_place(op, case))
                if has_grad:
                    yield replace(changing, template=_backward(changing.template))
        if op.supports_out and (out := _out_of(op, values, sample.kwargs)) is not None:
            yield from written(values, sample.kwargs | {"out": out}, grad=False)
    for error in _some(lambda: op.error_inputs("cpu"), _ERRORS):
        sample = error.sample_input
        yield from written([sample.input, *sample.args], sample.kwargs, grad=True)


def _class_name(kind: type) -> str:
    short = f"nn.{kind.__name__}"
    return f"torch.{short}" if _public(short) is kind else f"{kind.__module__}.{kind.__name__}"


def _of_module(info: Any, device: str) -> Iterator[Case]:
    name, forward = _class_name(info.module_cls), "{first}({rest})"
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": True}
    samples = _some(lambda: info.module_inputs_func(info, **options), _SAMPLES)
    errors = _some(lambda: info.module_error_inputs_func(info, **options), _ERRORS)
    for sample in [*samples, *(it.module_error_input for it in errors)]:
        made, given = sample.constructor_input, sample.forward_input
        yield from _written(name, name, device, list(made.args), made.kwargs, grad=False)
        literals = Literals(device)
        try:
            passed = [*map(literals.of, made.args)]
            passed += [f"{key}={literals.of(it)}" for key, it in made.kwargs.items()]
            module = f"{name}({', '.join(passed)}).to({device!r})"
            sources = [module, *map(literals.of, given.args if given else ())]
            keywords = {key: literals.of(it) for key, it in (given.kwargs if given else {}).items()}
        except UnwritableError:
            continue
        case = Case(name, name, arguments_of(sources, keywords), forward, tuple(literals.constants))
        yield case
        for template in (
            "with torch.no_grad():\n    {first}.eval()({rest})",
            _backward(forward),
            _twice_backward(forward),
            f"{forward}\ncopy.deepcopy({{first}})({{rest}})",
            f"{forward}\n{{first}}.load_state_dict(torch.load(saved({{first}}.state_dict())))",
            f"{forward}\ntorch.load(saved({{first}}), weights_only=False)",
        ):
            if sample in samples:
                yield replace(case, template=template)


def _of_optimizer(info: Any, device: str) -> Iterator[Case]:
    name = f"torch.optim.{info.optim_cls.__name__}"
    gradient = "torch.ones_like({first})" + ".to_sparse()" * info.only_supports_sparse_grads
    step = (
        f"optimizer, {{first}}.grad = {{callee}}([{{first}}], {{rest}}), {gradient}\n"
        "optimizer.step(lambda: 1.0)\n"
    )
    uses = (
        "optimizer.zero_grad()",
        "copy.deepcopy(optimizer).step(lambda: 1.0)",
        "optimizer.load_state_dict(torch.load(saved(optimizer.state_dict())))",
    )
    samples = _some(lambda: info.optim_inputs_func(device="cpu"), _SAMPLES)
    errors = _some(lambda: info.optim_error_inputs_func(device="cpu", dtype=torch.float32), _ERRORS)
    weights = torch.ones(2, 3, requires_grad=True)
    for sample in [*samples, *(it.optimizer_error_input for it in errors)]:
        for case in _written(name, name, device, [weights], sample.kwargs, grad=True):
            yield from (
                replace(case, template=step + use) for use in uses[: 3 if sample in samples else 1]
            )


def _listed(make: Callable[[Any, str], Iterator[Case]], info: Any, device: str) -> list[Case]:
    return list(dict.fromkeys(make(info, device)))


def load() -> Catalogue:
    # The tables ask about the GPU as they are imported, and CUDA must not be started before a fork.
    with (
        mock.patch.object(torch.cuda, "is_available", return_value=False),
        mock.patch.object(torch.backends.cudnn, "version", return_value=None),
    ):
        return _load()


def _load() -> Catalogue:
    namespace: dict[str, Any] = {}
    exec(f"import sys\n{_HELPERS['op_info']}\nop_info('')", namespace)
    # Optimizers import it, and each worker would otherwise take seconds to do so.
    importlib.import_module("torch._dynamo")

    def table(module: str, name: str) -> Any:
        return getattr(importlib.import_module(f"torch.testing._internal.{module}"), name)

    sorts: list[tuple[str, Any, Any]] = [
        *((it.full_name, _of_operation, it) for it in table("common_methods_invocations", "op_db")),
        *((it.name, _of_module, it) for it in table("common_modules", "module_db")),
        *((f"optim.{it.name}", _of_optimizer, it) for it in table("common_optimizers", "optim_db")),
    ]
    return Catalogue(
        title=f"torch {torch.__version__}",
        prelude=_PRELUDE,
        entries={f"torch.{name}": functools.partial(_listed, *rest) for name, *rest in sorts},
        helpers=_HELPERS,
        keywords=dict(_KEYWORDS),
        shared_contexts=["warnings_as_errors()"],
        is_unsafe=lambda case: bool(_UNSAFE.search(case.family)),
        device=lambda: "cuda" if torch.cuda.is_available() else "cpu",
    )
