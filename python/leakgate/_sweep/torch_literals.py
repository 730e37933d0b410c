"""Writes the values of PyTorch's sample inputs as source."""

from __future__ import annotations

import pickle
from typing import Any

import torch

ELEMENTS_MAX = 20_000


class UnwritableError(Exception):
    pass


def _rounded(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_rounded, data))
    return float(f"{data:.6g}") if isinstance(data, float) else data


class Literals:
    """For one case. Its tensors are constants, and each call gets fresh copies."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.constants: list[str] = []

    def _tensor(self, tensor: Any, requires_grad: bool) -> str:
        if (
            tensor.numel() > ELEMENTS_MAX
            or tensor.is_nested
            or tensor.is_meta
            or tensor.is_quantized
        ):
            raise UnwritableError
        dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
        parts = torch.view_as_real(dense) if dense.is_complex() else dense
        data = f"torch.tensor({_rounded(parts.flatten().tolist())}, dtype={parts.dtype})"
        data += f".reshape({list(parts.shape)})"
        name = f"T{len(self.constants)}"
        self.constants.append(
            f"{name} = {f'torch.view_as_complex({data})' if dense.is_complex() else data}"
        )
        source = f"{name}.clone()" if self._device == "cpu" else f"{name}.to({self._device!r})"
        if tensor.layout != torch.strided:
            source += f".to_sparse(layout={tensor.layout})"
        return source + ".requires_grad_()" * (requires_grad and tensor.requires_grad)

    def of(self, value: Any, requires_grad: bool = True) -> str:
        if isinstance(value, torch.Tensor):
            return self._tensor(value, requires_grad)
        if type(value) in (list, tuple, torch.Size):
            items = "".join(f"{self.of(it, requires_grad)}, " for it in value)
            return f"[{items[:-2]}]" if type(value) is list else f"({items.rstrip()})"
        if type(value) is dict:
            pairs = (f"{key!r}: {self.of(it, requires_grad)}" for key, it in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, torch.device) or (type(value) is str and value == "cpu"):
            return repr(self._device)
        if type(value) is slice:
            return f"slice{self.of((value.start, value.stop, value.step))}"
        plain = (int, bool, float, complex, str, torch.dtype, torch.layout, torch.memory_format)
        if value is None or value is ... or type(value) in plain:
            return repr(value)
        try:
            return f"pickle.loads({pickle.dumps(value)!r})"
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UnwritableError from error
