"""Counts the calls of the function that `--step` names."""

from __future__ import annotations

import os
import sys
from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._agent import Native

# By the flag of a coroutine's code, of a generator's, and none.
_FORMS = {0x80: ("async def", "await"), 0x20: ("def", "yield from"), 0: ("def", "")}
_ASYNC_GENERATOR = 0x200


def _find(name: str) -> Any:
    module_name, path = name.split(":")
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    script = script.removesuffix(".py").replace(os.sep, ".")
    is_script = f".{script}".endswith(f".{module_name}")
    found: Any = sys.modules.get("__main__" if is_script else module_name)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found


def count_calls(name: str, native: Native) -> bool:
    """False until the program has defined it.

    The function gets new code, since its callers may have taken it from its module already.
    """
    if (function := _find(name)) is None:
        return False
    for inner in ("__func__", "__wrapped__"):
        if type(function) is not FunctionType:
            function = getattr(function, inner, function)
    if type(function) is not FunctionType or function.__code__.co_flags & _ASYNC_GENERATOR:
        native.report("note", f"`{name}` is not a Python function, so its calls were not counted")
        return True
    code = function.__code__
    original = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    for attribute in (
        "__kwdefaults__",
        "__annotations__",
        "__qualname__",
        "__module__",
        "__dict__",
    ):
        value = getattr(function, attribute)
        setattr(original, attribute, dict(value) if attribute == "__dict__" else value)
    keyword, verb = next(form for flag, form in _FORMS.items() if code.co_flags & flag == flag)
    # The new code must take as many cells as the function has.
    cells = "".join(f"cell{place}, " for place in range(len(code.co_freevars)))
    scope: dict[str, Any] = {}
    source = f"""
def outer({cells}):
    {keyword} step(*args, **kwargs):
        if False: ({cells})
        count = "count"
        original = "original"
        count()
        return ({verb} original(*args, **kwargs))
    return step
"""
    exec(compile(source, "<leakgate>/step", "exec"), scope)
    counting = scope["outer"](*code.co_freevars).__code__
    values = {"count": native.count_step, "original": original}
    constants = tuple(values.get(it, it) for it in counting.co_consts)
    function.__code__ = counting.replace(co_consts=constants, co_name=code.co_name)
    vars(function).setdefault("__wrapped__", original)
    return True
