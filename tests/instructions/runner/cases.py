"""Reads a test file: paragraphs of PTX, each followed by comments of the form `inputs -> results`."""

import ast
import itertools
import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .driver import Shape

ENTRY = ".entry cases() {"
FLOAT_CODES = {16: "<e", 32: "<f", 64: "<d"}
# What a result register holds until the code writes it, cut to its width.
UNSET = 0x5A5A_5A5A_5A5A_5A5A


@dataclass(frozen=True)
class Near:
    """Any float within an absolute error of a value."""

    value: float
    error: float


Value = int | float | Near | None
NAMES = {"inf": math.inf, "near": Near, "unset": UNSET}


def encode(value: Value, width: int) -> int:
    if isinstance(value, float):
        return int.from_bytes(struct.pack(FLOAT_CODES[width], value), "little")
    if isinstance(value, int):
        return value % (1 << width)
    raise ValueError(f"an input must be a number, not {value}")


def accepts(expected: Value, bits: int, width: int) -> bool:
    if isinstance(expected, Near):
        actual: float = struct.unpack(FLOAT_CODES[width], bits.to_bytes(width // 8, "little"))[0]
        return abs(actual - expected.value) <= expected.error
    return expected is None or encode(expected, width) == bits


@dataclass
class Case:
    """Each register's value in each thread. Without a block there is one of each, and it holds for any thread."""

    line: int
    inputs: dict[str, list[Value]]
    results: dict[str, list[Value]]
    grid: Shape
    block: Shape | None


@dataclass
class Snippet:
    module: str
    setup: str
    code: str
    widths: dict[str, int]
    cases: list[Case]


def expressions(text: str) -> dict[str, Any]:
    """Compiles `a=1, b=t + 2`."""
    call = ast.parse(f"f({text})", mode="eval").body
    assert isinstance(call, ast.Call)
    return {str(keyword.arg): compile(ast.Expression(keyword.value), "case", "eval") for keyword in call.keywords}


def shape(code: Any) -> Shape:
    sizes = eval(code)
    x, y, z, *_ = (*sizes, 1, 1) if isinstance(sizes, tuple) else (sizes, 1, 1)
    return x, y, z


def parse_case(line: int, text: str) -> Case:
    inputs, results = map(expressions, text.split("->"))
    grid = shape(inputs.pop("grid", "1"))
    block = shape(inputs.pop("block")) if "block" in inputs else None
    case = Case(line, {name: [] for name in inputs}, {name: [] for name in results}, grid, block)
    for cta in range(math.prod(grid)):
        for t, (z, y, x) in enumerate(itertools.product(*map(range, reversed(block or (1, 1, 1))))):
            names = NAMES | ({"cta": cta, "t": t, "lane": t % 32, "x": x, "y": y, "z": z} if block else {})
            for name, code in inputs.items():
                names[name] = value = eval(code, names)
                case.inputs[name].append(value)
            for name, code in results.items():
                case.results[name].append(eval(code, names))
    return case


def parse(path: Path) -> list[Snippet]:
    """The kernel's first paragraph declares the registers, and runs before each of the others."""
    module, body = path.read_text().split(ENTRY)
    lines = enumerate(body.rstrip().removesuffix("}").split("\n"), start=module.count("\n") + 1)
    first, *paragraphs = (list(run) for filled, run in itertools.groupby(lines, lambda x: bool(x[1].strip())) if filled)
    setup = "\n".join(text for _, text in first)
    declarations = re.findall(r"\.reg \.(?:pred|[bsuf](\d+)) ([^;]+);", setup)
    widths = {name.strip(): int(width or 1) for width, names in declarations for name in names.split(",")}
    snippets = []
    for paragraph in paragraphs:
        comments = [
            (line, text.strip().removeprefix("//")) for line, text in paragraph if text.strip().startswith("//")
        ]
        cases = [parse_case(line, text) for line, text in comments if "->" in text]
        if not cases:
            raise ValueError(f"{path}:{paragraph[0][0]}: this paragraph has no case")
        code = "\n".join(text for _, text in paragraph if not text.strip().startswith("//"))
        snippets.append(Snippet(module, setup, code, widths, cases))
    return snippets
