#!/usr/bin/env python3
"""Measures how time and memory grow when a module grows tenfold, in each way that it can. See README.md."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import LANESCOPE, heading, row, run


def each(pattern: str, count: int) -> str:
    """The pattern for each number, which stands at `#`. `$` is the next number."""
    return "".join(pattern.replace("#", str(n)).replace("$", str(n + 1)) + "\n" for n in range(count))


def module(body: str, declarations: str = "") -> str:
    return f""".version 8.0
.target sm_80
.address_size 64
{declarations}
.visible .entry k(.param .u64 buffer) {{
.reg .b32 a, t;
.reg .b64 p, q;
.reg .pred c;
ld.param.u64 p, [buffer];
mov.u32 t, %tid.x;
mad.wide.u32 p, t, 4, p;
ld.global.u32 a, [p];
{body}
st.global.u32 [p], a;
ret;
}}
"""


STEP = "mad.lo.u32 a, a, a, t;"
TEST = "setp.lt.u32 c, a, t;"
CALLEE = ".func (.reg .b32 y) f#(.reg .b32 x) {\nmad.lo.u32 y, x, x, #;\nret;\n}"
LINK = ".func (.reg .b32 y) f$(.reg .b32 x) {\ncall (y), f#, (x);\nret;\n}"


def live(count: int, between: str) -> str:
    values = each(f"mad.lo.u32 r#, a, t, #;\n{between}", count)
    return module(f".reg .b32 r<{count}>;\n" + values + each("xor.b32 a, a, r#;", count))


SHAPES: dict[str, Callable[[int], str]] = {
    "instructions": lambda n: module(each(STEP, n)),
    "accesses": lambda n: module(each(f"st.global.u32 [p], a;\n{STEP}\nld.volatile.global.u32 a, [p];", n)),
    "live registers": lambda n: live(n, ""),
    "branches": lambda n: module(each(f"{TEST}\n@c bra L#;\n{STEP}\nL#:", n)),
    "registers across branches": lambda n: live(n, f"{TEST}\n@c bra L#;\n{STEP}\nL#:"),
    "exits": lambda n: module(each(f"{STEP}\nsetp.eq.u32 c, a, 77;\n@c bra END;", n) + "END:"),
    "loops": lambda n: module(each(f"mov.u32 a, 0;\nL#:\nadd.u32 a, a, 17;\n{TEST}\n@c bra L#;", n)),
    "nested loops": lambda n: module(
        each(f"L#:\n{STEP}", n) + "".join(f"setp.gt.u32 c, t, 99;\n@c bra L{i};\n" for i in reversed(range(n)))
    ),
    "cases": lambda n: module(
        f"T: .branchtargets {', '.join(f'L{i}' for i in range(n))};\nbrx.idx t, T;\n"
        + each("L#:\nadd.u32 a, a, #;\nbra END;", n)
        + "END:"
    ),
    "barriers": lambda n: module(each(f"{STEP}\nbar.sync 0;", n)),
    "shuffles": lambda n: module(each("shfl.sync.bfly.b32 a, a, 1, 31, -1;", n)),
    "scopes": lambda n: module(each("{\n.reg .b32 x;\nadd.u32 x, a, #;\nxor.b32 a, x, t;\n}", n)),
    "functions": lambda n: module(each("call (a), f#, (a);", n), each(CALLEE, n)),
    "depth of calls": lambda n: module(
        f"setp.gt.u32 c, t, 99;\n@c call (a), f{n}, (a);", each(CALLEE, 1) + each(LINK, n)
    ),
    "kernels": lambda n: module("", each(".visible .entry k#() {\nret;\n}", n)),
    "variables": lambda n: module(each("red.global.add.u32 [g#], a;", n), each(".global .u32 g#;", n)),
    "initial values": lambda n: module("ld.global.u32 a, [g];", f".global .u32 g[] = {{{each('#,', 10 * n)} 0}};"),
    "source files": lambda n: module(each(f".loc $ $ 1\n{STEP}", n), each('.file $ "f$.cu"', n)),
}


def commands(file: Path) -> dict[str, list[str | Path]]:
    launch: list[str | Path] = ["launch", file, "k", "--grid", "1", "--block", "64", f"out:{file}.npy:u32:64"]
    return {
        "`ptx check`": ["ptx", "check", file],
        "`ptx fmt`": ["ptx", "fmt", file],
        "`ptx info`": ["ptx", "info", file],
        "`launch`": launch,
        "compiled": ["run", "env", "LANESCOPE_JIT=always", LANESCOPE, *launch],
        "`check`": ["check", LANESCOPE, *launch],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--size", type=int, default=1000, help="how many of each the smaller module has")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.ptx"), Path(folder, "large.ptx")
        heading("Time, memory", *commands(small))
        for shape in arguments.shapes:
            small.write_text(SHAPES[shape](arguments.size))
            large.write_text(SHAPES[shape](10 * arguments.size))
            cells = []
            for words in zip(commands(small).values(), commands(large).values(), strict=True):
                few, many = (run(LANESCOPE, *command) for command in words)
                time, memory = many.cpu_seconds / few.cpu_seconds, many.peak_bytes / few.peak_bytes
                cells.append(f"{time:.0f}x, {memory:.0f}x ({many.cpu_seconds:.2f} s)")
            row(shape, *cells)


if __name__ == "__main__":
    main()
