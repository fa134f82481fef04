"""Compares the matrix instructions with dot products that were recorded on a GPU. See docs/internals/testing.md."""

import argparse
import struct
import sys
from pathlib import Path

from runner.driver import Driver
from runner.fragments import Kernel, Matrix, Tiling, accumulator, encode, factor, warp_group_code, width

KINDS = {"fp16": "f16", "fp32": "f32", "bf16": "bf16", "tf32": "tf32", "E4M3": "e4m3", "E5M2": "e5m2"}
Record = tuple[list[int], list[int], int, int]


def read(path: Path, kind: str) -> Matrix:
    """Each word is an f32, in 8 hexadecimal or 32 binary digits."""
    lines = [
        [int(word, 16 if len(word) == 8 else 2) for word in line.split()] for line in path.read_text().splitlines()
    ]
    return [[encode(kind, *struct.unpack("f", struct.pack("I", word))) for word in line] for line in lines]


def agreeing(driver: Driver, target: str, kinds: tuple[str, str], records: list[Record]) -> int:
    """Eight records at once, on the diagonal of a product."""
    (kind, d_kind), is_warp_group = kinds, target.endswith("a")
    k, rows = 256 // width(kind), 64 if is_warp_group else 16
    kernel = Kernel(driver, target, 2 * rows, 2 * rows)
    a, b = ([row + [0] * (k - len(row)) for row in side] for side in list(zip(*records, strict=True))[:2])
    c = [[record[2]] * 8 for record in records] * (rows // 8)
    left, d = kernel.vector(factor(a * (rows // 8), kind, 16)), kernel.vector(accumulator(c, d_kind, 16))
    name = f".sync.aligned.m{rows}n8k{k}"
    if is_warp_group:
        memory, tiling = bytearray(1024), Tiling(0, 32)
        tiling.write(memory, b, kind)
        kernel.share(bytes(memory))
        # The GPU was given no addend.
        code = warp_group_code(f"{name}.{d_kind}.{kind}.{kind} {d}, {left}, b, 0, 1, 1", {"b": tiling})
    else:
        code = (
            f"mma{name}.row.col.{d_kind}.{kind}.{kind}.{d_kind} {d}, {left}, {kernel.vector(factor(b, kind, 8))}, {d};"
        )
    final = kernel.run(code)(d)
    pairs = [[register[4 * row + row // 2] for register in final] for row in range(8)]
    got = [pair[0] >> row % 2 * 16 & 0xFFFF if d_kind == "f16" else pair[row % 2] for row, pair in enumerate(pairs)]
    return sum(value == record[3] for value, record in zip(got, records, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one GPU's, such as model_validation/H100")
    parser.add_argument("target", help="that GPU's, such as sm_90")
    arguments, driver, wrong = parser.parse_args(), Driver(), 0
    paths = sorted(arguments.folder.glob("*/d_*.txt"))
    for path in paths:
        kind, d_kind = KINDS[path.parent.name], KINDS[path.stem.rsplit("_")[-1]]
        a, b, c = (read(next(path.parent.glob(f"{name}_*")), d_kind if name == "c" else kind) for name in "abc")
        records = [(x, y, z, w) for x, y, [z], [w] in zip(a, b, c, read(path, d_kind), strict=True)]
        target = arguments.target + "a" * (arguments.target == "sm_90" and width(kind) == 8 and d_kind == "f32")
        right = sum(agreeing(driver, target, (kind, d_kind), records[at : at + 8]) for at in range(0, len(records), 8))
        print(f"{kind} to {d_kind}: {right} of {len(records)}")
        wrong += len(records) - right
    return int(wrong > 0 or not paths)


if __name__ == "__main__":
    sys.exit(main())
