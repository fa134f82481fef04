"""Matrices in registers and in shared memory, laid out as the PTX manual says."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from .driver import Driver

Matrix = list[list[int]]
"""Of encodings."""
Registers = list[list[int]]
"""For each register, its value in each thread."""

# The bits of the exponent and of the fraction, and the padding below them.
TINY = {"e4m3": (4, 3, 0), "e5m2": (5, 2, 0), "e3m2": (3, 2, 0), "e2m3": (2, 3, 0), "e2m1": (2, 1, 2)}
CODES = {"f16": "e", "f32": "f", "tf32": "f", "f64": "d"}


def width(kind: str) -> int:
    return 8 if kind in TINY else int(kind.lstrip("bfstu"))


def encode(kind: str, value: float) -> int:
    """For a value that the type holds exactly, or any in f16."""
    if kind in CODES:
        return int.from_bytes(struct.pack(CODES[kind], value), "little")
    if kind == "bf16":
        return encode("f32", value) >> 16
    if kind not in TINY:
        return int(value) % (1 << width(kind))
    exponent_bits, fraction_bits, padding = TINY[kind]
    bias, single = (1 << exponent_bits - 1) - 1, encode("f32", abs(value))
    field = max((single >> 23) - 127 + bias, 1)
    code = (field - 1 << fraction_bits) + int(abs(value) * 2 ** (fraction_bits + bias - field))
    return ((encode("f32", value) >> 31) << exponent_bits + fraction_bits | code) << padding


def pack(elements: list[int], bits: int) -> int:
    return sum(element << bits * index for index, element in enumerate(elements))


def spread(matrix: Matrix, bits: int, share: int, band: int) -> Registers:
    """Each warp takes `band` rows, and each lane `share` neighbouring elements of every eighth one."""
    starts = [(row, column) for column in range(0, len(matrix[0]), 4 * share) for row in range(0, band, 8)]
    threads, per_register = range(len(matrix) // band * 32), max(32 // bits, 1)
    return [
        [
            pack(matrix[t // 32 * band + row + t % 32 // 4][column + t % 4 * share + at :][:per_register], bits)
            for t in threads
        ]
        for row, column in starts
        for at in range(0, share, per_register)
    ]


def factor(matrix: Matrix, kind: str, band: int) -> Registers:
    """A, or with a band of 8 the transpose of B."""
    return spread(matrix, width(kind), max(32 // width(kind), 1), band)


def accumulator(matrix: Matrix, kind: str, band: int) -> Registers:
    return spread(matrix, width(kind), 2, band)


@dataclass
class Tiling:
    """One of the canonical layouts of a matrix in shared memory, in bytes."""

    start: int
    swizzle: int
    is_transposed: bool = False
    leading: int = 4096
    stride: int = 1024

    def descriptor(self) -> int:
        mode = {16: 0, 128: 1, 64: 2, 32: 3}[self.swizzle]
        return self.start >> 4 | self.leading >> 4 << 16 | self.stride >> 4 << 32 | mode << 62

    def address(self, row: int, byte: int) -> int:
        """Of a byte along K, in a row of A or a column of B."""
        line, is_plain = self.swizzle, self.swizzle == 16
        if self.is_transposed:
            k, across = byte // 2, 2 * row + byte % 2
            outer, inner = (self.stride, self.leading) if is_plain else (self.leading, self.stride)
            offset = across % line + across // line * outer + k % 8 * line + k // 8 * inner
        else:
            offset = (
                row % 8 * line + row // 8 * self.stride + byte % 16 + byte // 16 * (self.leading if is_plain else 16)
            )
        address = self.start + offset
        return address ^ (address >> 7 & line // 16 - 1) << 4

    def write(self, memory: bytearray, matrix: Matrix, kind: str) -> None:
        for index, row in enumerate(matrix):
            for byte, value in enumerate(pack(row, width(kind)).to_bytes(len(row) * width(kind) // 8, "little")):
                memory[self.address(index, byte)] = value


class Kernel:
    """Straight-line code, with vectors of registers that are loaded before it and stored after it."""

    def __init__(self, driver: Driver, target: str, threads: int, block: int) -> None:
        self.driver, self.target, self.threads, self.block = driver, target, threads, block
        self.columns: Registers = []
        self.names: list[str] = []
        self.prologue = ""

    def vector(self, registers: Registers, bits: int = 32) -> str:
        names = [f"{'D' if bits == 64 else 'R'}{len(self.names) + index}" for index in range(len(registers))]
        self.names += names
        self.columns += registers
        return f"{{{', '.join(names)}}}"

    def share(self, memory: bytes) -> None:
        """Fills the start of shared memory, whose address is then in `base`."""
        words = list(struct.unpack(f"{len(memory) // 8}Q", memory))
        rows = [words[at : at + self.block] * (self.threads // self.block) for at in range(0, len(words), self.block)]
        for index, name in enumerate(self.vector(rows, 64)[1:-1].split(", ")):
            self.prologue += f"st.shared.b64 [own+{8 * self.block * index}], {name};\n"
        self.prologue += "bar.sync 0;\n"

    def run(self, code: str) -> Callable[[str], Registers]:
        """Gives what tells the final value of a vector."""
        loads, stores = "", ""
        for index, name in enumerate(self.names):
            place, bits = f"mad.lo.u64 at, column, {index}, table;\n", 64 if name[0] == "D" else 32
            loads += f"{place}ld.global.b{bits} {name}, [at];\n"
            stores += f"{place}st.global.b{bits} [at], {name};\n"
        ptx = f""".version 8.8\n.target {self.target}\n.address_size 64
            .entry cases(.param .u64 first, .param .u64 second) {{
            .shared .align 1024 .b8 memory[32768];
            .reg .b32 R<{len(self.names)}>, t, base, own, block;
            .reg .b64 D<{len(self.names)}>, table, column, at, a, b;
            ld.param.u64 table, [first]; ld.param.u64 column, [second];
            mov.u32 t, %tid.x; mov.u32 base, memory; mad.lo.u32 own, t, 8, base;
            mov.u32 block, %ctaid.x; mad.lo.u32 block, block, {self.block}, t; mad.wide.u32 table, block, 8, table;
            {loads}{self.prologue}{code}\n{stores}}}"""
        columns = self.driver.run(ptx, (self.threads // self.block, 1, 1), (self.block, 1, 1), self.columns)
        self.driver.unload()
        return lambda vector: [columns[self.names.index(name)] for name in vector[1:-1].split(", ")]


def warp_group_code(instruction: str, descriptors: dict[str, Tiling]) -> str:
    """Sets the registers that hold descriptors, runs one product and waits for it."""
    setup = "".join(
        f"cvt.u64.u32 {name}, base; shr.u64 {name}, {name}, 4; add.u64 {name}, {name}, {tiling.descriptor():#x};\n"
        for name, tiling in descriptors.items()
    )
    return f"""{setup}fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;
        wgmma.mma_async{instruction};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
