"""Wraps a snippet in a kernel that fills its input registers and saves its results."""

from dataclasses import dataclass
from enum import Enum

from .cases import UNSET, Snippet
from .driver import Driver, Shape

Columns = dict[str, list[int]]


class Supply(Enum):
    """How the kernel comes by an input. An engine may keep each kind of value in a form of its own."""

    LITERAL = "a literal"
    UNIFORM = "loaded from one address"
    LINEAR = "computed from the thread's index"
    LANES = "loaded by each thread"


PROLOGUE = """
.entry cases(.param .u64 $table, .param .u64 $column_bytes) {
    .reg .b32 %thread, %block, %x, %y, %word, %step;
    .reg .b64 %column, %stride, %offset, %cell, %value, %second, %index;
    .reg .pred %skip;
    mov.u32 %thread, %tid.z;
    mov.u32 %x, %ntid.y; mov.u32 %y, %tid.y; mad.lo.u32 %thread, %thread, %x, %y;
    mov.u32 %x, %ntid.x; mov.u32 %y, %tid.x; mad.lo.u32 %thread, %thread, %x, %y;
    mov.u32 %block, %ctaid.z;
    mov.u32 %x, %nctaid.y; mov.u32 %y, %ctaid.y; mad.lo.u32 %block, %block, %x, %y;
    mov.u32 %x, %nctaid.x; mov.u32 %y, %ctaid.x; mad.lo.u32 %block, %block, %x, %y;
    mov.u32 %x, %ntid.x; mul.lo.u32 %block, %block, %x;
    mov.u32 %x, %ntid.y; mul.lo.u32 %block, %block, %x;
    mov.u32 %x, %ntid.z; mad.lo.u32 %thread, %block, %x, %thread;
    mul.wide.u32 %offset, %thread, 8;
    ld.param.u64 %stride, [$column_bytes];
    ld.param.u64 %column, [$table];
    cvta.to.global.u64 %column, %column;
    add.u64 %cell, %column, %offset;
"""
NEXT_COLUMN = "add.u64 %column, %column, %stride; add.u64 %cell, %column, %offset;"
FIRST_AND_STEP = (
    "ld.global.u64 %value, [%column]; ld.global.u64 %second, [%column+8]; sub.u64 %second, %second, %value;"
)


def fill(name: str, width: int, supply: Supply, first: int) -> str:
    if supply is Supply.LITERAL:
        return f"mov.pred {name}, {first};" if width == 1 else f"mov.b{width} {name}, {first:#x};"
    if supply is Supply.LINEAR and width == 64:
        return f"{FIRST_AND_STEP} cvt.u64.u32 %index, %thread; mad.lo.u64 {name}, %index, %second, %value;"
    if supply is Supply.LINEAR:
        word = "cvt.u32.u64 %word, %value; cvt.u32.u64 %step, %second; mad.lo.u32 %word, %thread, %step, %word;"
        move = "and.b32 %word, %word, 1; setp.ne.u32 {}, %word, 0;" if width == 1 else f"cvt.u{width}.u32 {{}}, %word;"
        return f"{FIRST_AND_STEP} {word} {move.format(name)}"
    address = "[%column]" if supply is Supply.UNIFORM else "[%cell]"
    if width == 1:
        return f"ld.global.u32 %word, {address}; setp.ne.u32 {name}, %word, 0;"
    return f"ld.global.b{width} {name}, {address};"


def save(name: str, width: int) -> str:
    if width == 1:
        return f"selp.u32 %word, 1, 0, {name}; st.global.u32 [%cell], %word;"
    return f"st.global.b{width} [%cell], {name};"


@dataclass
class Launch:
    snippet: Snippet
    grid: Shape
    block: Shape
    inputs: Columns
    supplies: dict[str, Supply]
    results: list[str]
    # For each thread, whether it branches around the snippet.
    skipped: list[int]

    def before(self, name: str, thread: int) -> int:
        """What a register holds when the snippet starts."""
        return self.inputs[name][thread] if name in self.inputs else UNSET % (1 << self.snippet.widths[name])

    def ptx(self) -> str:
        widths = self.snippet.widths
        lines = [self.snippet.module, PROLOGUE, self.snippet.setup, fill("%skip", 1, Supply.LANES, 0)]
        lines += [fill(name, widths[name], Supply.LITERAL, self.before(name, 0)) for name in self.results]
        for name, column in self.inputs.items():
            lines += [NEXT_COLUMN, fill(name, widths[name], self.supplies[name], column[0])]
        lines += ["@%skip bra $skipped;" if any(self.skipped) else "", self.snippet.code, "$skipped:"]
        for name in self.results:
            lines += [NEXT_COLUMN, save(name, widths[name])]
        return "\n".join([*lines, "}\n"])

    def run(self, driver: Driver) -> Columns:
        columns = [self.skipped, *self.inputs.values(), *([0] * len(self.skipped) for _ in self.results)]
        columns = driver.run(self.ptx(), self.grid, self.block, columns)
        return dict(zip(self.results, columns[1 + len(self.inputs) :], strict=True))

    def describe(self, thread: int) -> str:
        inputs = [f"{name}={column[thread]:#x} ({self.supplies[name].value})" for name, column in self.inputs.items()]
        branch = ["skipping the code" if self.skipped[thread] else "in a divergent branch"] if any(self.skipped) else []
        return ", ".join([f"thread {thread} of {len(self.skipped)}", *branch, *inputs])
