"""One call with its arguments. It is kept as source, so that a script runs just what was judged."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

FILE = "<case>"
CALL = "{callee}({all})"
METHOD = "{first}.{callee}({rest})"
NO_CALL = "pass"

# A number that may be taken for a size or a count.
_LARGE = re.compile(r"(?<![\w.])\d{5,}|\*\*|<<|\d\.?[eE]\+?\d|\binf\b|[if]info|maxsize")


@dataclass(frozen=True)
class Argument:
    name: str
    keyword: str | None
    source: str
    edits: tuple[str, ...] = ()
    """Expressions that each give its next value, with `$` for the one before."""


@dataclass(frozen=True)
class Case:
    family: str
    """What is called. Callables with one implementation, such as ufuncs, have one family."""
    callee: str
    arguments: tuple[Argument, ...]
    template: str = CALL
    constants: tuple[str, ...] = ()
    """Statements that are run once."""
    contexts: tuple[str, ...] = ()
    """The call is made inside these context managers."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Case:
        arguments = (Argument(**it | {"edits": tuple(it["edits"])}) for it in fields["arguments"])
        fields = fields | {"arguments": arguments}
        for name in ("arguments", "constants", "contexts"):
            fields[name] = tuple(fields[name])
        return cls(**fields)

    @property
    def name(self) -> str:
        """For people."""
        is_shared = self.family.startswith(("np.ufunc", "np.random"))
        return self.callee if is_shared and self.template == CALL else self.family

    def statements(self) -> str:
        passed = [f"{it.keyword}={it.name}" if it.keyword else it.name for it in self.arguments]
        return self.template.format(
            callee=self.callee,
            all=", ".join(passed),
            first="".join(passed[:1]),
            rest=", ".join(passed[1:]),
            names=", ".join(it.name for it in self.arguments),
        )

    def functions(self) -> str:
        names, made = ", ".join(it.name for it in self.arguments), ""
        for it in self.arguments:
            values = [it.source, *(edit.replace("$", it.name) for edit in it.edits)]
            # An edit with no `$` makes those before it needless.
            first = max((at for at, edit in enumerate(it.edits, 1) if "$" not in edit), default=0)
            made += "".join(f"    {it.name} = {value}\n" for value in values[first:])
        body = self.statements()
        if self.contexts:
            body = f"with {', '.join(self.contexts)}:\n{textwrap.indent(body, '    ')}"
        body = textwrap.indent(body, "    ")
        return f"def arguments():\n{made}    return [{names}]\n\n\ndef call({names}):\n{body}\n"

    def is_large(self) -> bool:
        """Whether it may need much time or memory by rights."""
        return bool(_LARGE.search(self.functions()))

    def with_argument(self, at: int, *new: Argument) -> Case:
        return replace(self, arguments=(*self.arguments[:at], *new, *self.arguments[at + 1 :]))

    def edited(self, at: int, edit: str) -> Case:
        argument = self.arguments[at]
        return self.with_argument(at, replace(argument, edits=(*argument.edits, edit)))

    def without_call(self) -> Case:
        return replace(self, family="making arguments", template=NO_CALL, contexts=())

    def smaller(self) -> Iterator[Case]:
        if self.template != NO_CALL:
            yield self.without_call()
        for at in range(len(self.contexts)):
            yield replace(self, contexts=self.contexts[:at] + self.contexts[at + 1 :])
        for at, it in reversed(list(enumerate(self.arguments))):
            if at > 0 or "{first}" not in self.template:
                yield self.with_argument(at)
            for gone in range(len(it.edits)):
                yield self.with_argument(
                    at, replace(it, edits=it.edits[:gone] + it.edits[gone + 1 :])
                )


def arguments_of(positional: list[str], keywords: dict[str, str]) -> tuple[Argument, ...]:
    pairs = [*((None, source) for source in positional), *keywords.items()]
    return tuple(Argument(f"a{at}", *pair) for at, pair in enumerate(pairs))
