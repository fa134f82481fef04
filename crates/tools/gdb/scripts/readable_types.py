"""Makes pretty printers that were written for host code work on device values in cuda-gdb.

nvcc gives a device type its mangled name, such as `_Z5ArrayIiLi8EE`, which no printer asks for. After
`source readable_types.py`, such a value is offered to the printers again, as an `Array<int, 8>`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import gdb

MANGLED = re.compile(r"\b(?:_Z|__SO__)(\w+)")
ADDRESS_SPACE = re.compile(r"@\w+ ?")
# nvcc's scope for a file's internal names, and the inline namespaces that hold a library's version.
GENERATED_SCOPE = re.compile(r"\b(?:_INTERNAL_|(?:__|_V_|THRUST_|CUB_)\d)\w*::")
# How nvcc starts the name of a member that is a base class.
BASE_PREFIX = "__b_"
RECORDS = (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)
WRAPPERS = (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF, gdb.TYPE_CODE_ARRAY, gdb.TYPE_CODE_TYPEDEF)


def demangle(match: re.Match[str]) -> str:
    try:
        return str(gdb.execute(f"demangle -l c++ _Z{match[1]}", to_string=True)).strip()
    except gdb.error:
        return match[0]


@functools.cache
def readable(name: str) -> str:
    return GENERATED_SCOPE.sub("", MANGLED.sub(demangle, ADDRESS_SPACE.sub("", name)))


def template_arguments(name: str) -> list[str]:
    """Those of the name's last part."""
    arguments: list[str] = []
    depth = start = 0
    for at, character in enumerate(name):
        if character in "<(":
            depth += 1
            if depth == 1:
                arguments, start = [], at + 1
        elif character in ">)" or character == "," and depth == 1:
            if depth == 1:
                arguments.append(name[start:at].strip())
                start = at + 1
            depth -= character != ","
    return arguments if name.endswith(">") else []


def parts_of(whole: gdb.Type) -> Iterator[gdb.Type]:
    """Every type that one is made from, or points to."""
    pending, seen = [whole], set()
    while pending:
        part = pending.pop()
        if (part.code, str(part)) not in seen:
            seen.add((part.code, str(part)))
            yield part
            pending += [part.target()] if part.code in WRAPPERS else []
            pending += [field.type for field in part.fields() if field.type] if part.code in RECORDS else []


def disguised(result: Any) -> Any:
    if isinstance(result, gdb.Type):
        return ReadableType(result)
    return ReadableValue(result) if isinstance(result, gdb.Value) else result


def plain(argument: Any) -> Any:
    return argument.real if isinstance(argument, ReadableType) else argument


class ReadableType:
    """Stands for a `gdb.Type`, which cannot be subclassed."""

    def __init__(self, real: gdb.Type) -> None:
        self.real = real
        self.name, self.tag = real.name and readable(real.name), real.tag and readable(real.tag)

    def __str__(self) -> str:
        return readable(str(self.real))

    def __eq__(self, other: object) -> bool:
        return bool(self.real == plain(other))

    def __getitem__(self, field: str) -> gdb.Field:
        return self.real[field]

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.real, name)
        return (lambda *arguments: disguised(attribute(*arguments))) if callable(attribute) else attribute

    def template_argument(self, index: int) -> Any:
        arguments = template_arguments(self.strip_typedefs().tag or "")
        if index >= len(arguments):
            raise RuntimeError(f"No argument {index} in template.")
        if literal := re.fullmatch(r"(?:\(.*\))?(-?\d+[ul]*|true|false)", arguments[index]):
            return gdb.parse_and_eval(literal[1])
        # gdb knows a device type only by its mangled name, so the members are searched for it.
        for part in parts_of(self.real):
            if readable(str(part.unqualified())) == arguments[index]:
                return ReadableType(part.unqualified())
        return gdb.parse_and_eval(f"({arguments[index]} *) 0").type.target()


class ReadableValue(gdb.Value):
    @property
    def type(self) -> Any:  # type: ignore[override]
        return ReadableType(super().type)

    @property
    def dynamic_type(self) -> Any:  # type: ignore[override]
        return self.type

    def __getitem__(self, key: Any) -> gdb.Value:
        try:
            return ReadableValue(super().__getitem__(key))
        except gdb.error:
            record = super().type.strip_typedefs()
            for field in record.fields() if record.code in RECORDS else []:
                if (field.name or "").startswith(BASE_PREFIX):
                    try:
                        return self[field][key]
                    except gdb.error:
                        continue
            raise

    def cast(self, target: Any) -> gdb.Value:
        return ReadableValue(super().cast(plain(target)))

    def reinterpret_cast(self, target: Any) -> gdb.Value:
        return ReadableValue(super().reinterpret_cast(plain(target)))

    def dereference(self) -> gdb.Value:
        return ReadableValue(super().dereference())

    def referenced_value(self) -> gdb.Value:
        return ReadableValue(super().referenced_value())


class ReadableTypes:
    """A lookup function that asks all the others."""

    name = "readable-types"
    enabled = True

    def __call__(self, value: gdb.Value) -> Any:
        if isinstance(value, ReadableValue) or not MANGLED.search(f"{value.type} {value.type.strip_typedefs()}"):
            return None
        owners: list[Any] = [*gdb.objfiles(), gdb.current_progspace(), gdb]
        lookups = (lookup for owner in owners for lookup in owner.pretty_printers if getattr(lookup, "enabled", True))
        printers = (lookup(ReadableValue(value)) for lookup in lookups)
        return next((printer for printer in printers if printer is not None), None)


gdb.pretty_printers[:] = [lookup for lookup in gdb.pretty_printers if getattr(lookup, "name", "") != ReadableTypes.name]
gdb.pretty_printers.append(ReadableTypes())
