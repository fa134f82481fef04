#!/usr/bin/env python3
"""Measures `lanescope decode`. See README.md."""

import random
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import LANESCOPE, MIB, heading, row

BATCH = 10_000
FORMAT = b"row %d of %s: %f\n"


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def counted(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + padded(data)


def record(kind: int, body: bytes) -> bytes:
    return struct.pack("<II", kind, len(padded(body))) + padded(body)


def batch(make: Callable[[int, float], bytes]) -> bytes:
    values = random.Random(1)
    return b"".join(make(values.randrange(10**6), values.uniform(-100, 100)) for _ in range(BATCH))


def stream(batches: int, text: bytes = FORMAT) -> Iterator[bytes]:
    yield b"\x89LSP\r\n\x1a\n" + struct.pack("<II", 1, 0) + record(1, bytes(8) + counted(b"isf") + counted(text))
    calls = batch(lambda n, x: record(2, bytes(32) + struct.pack("<q", n) + counted(b"tile") + struct.pack("<d", x)))
    yield from [calls] * batches
    yield record(7, b"")


def ascend(batches: int) -> Iterator[bytes]:
    tail = FORMAT + b"\0tile\0"
    ring = batch(lambda n, x: record(1, struct.pack("<QQqQf4x", 0, 32, n, 17 + len(FORMAT), x) + tail)) + bytes(16)
    head = struct.pack("<IIIIHH36xIIQQ", len(ring) + 104, 0, 1, len(ring), 0xAE86, 1, 9, 16, 0, 0)
    yield from [head + ring + struct.pack("<IIQQ", 8, 16, len(ring) - 16, 0)] * batches


def amd(batches: int) -> Iterator[bytes]:
    text = padded(FORMAT + b"\0")
    calls = batch(lambda n, x: struct.pack("<I", (28 + len(text)) << 2) + text + struct.pack("<Q8sd", n, b"tile", x))
    yield struct.pack("<II", len(calls) * batches, 2**32 - 1)
    yield from [calls] * batches


def cost(path: Path, options: list[str]) -> tuple[float, float]:
    """CPU seconds, and peak MiB. GNU time measures them, since a child of Python starts as large as Python."""
    command = ["time", "-f", "%U %S %M", str(LANESCOPE), "decode", *options, str(path)]
    report = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True).stderr
    user, system, kibibytes = map(float, report.split())
    return user + system, kibibytes * 1024 / MIB


def main() -> None:
    inputs: list[tuple[str, Callable[[int], Iterator[bytes]], list[str]]] = [
        ("stream", stream, []),
        ("stream, with `%g`", lambda batches: stream(batches, FORMAT.replace(b"%f", b"%g")), []),
        ("stream, to JSON", stream, ["--json"]),
        ("Ascend", ascend, ["--format", "ascend"]),
        ("AMD buffer", amd, ["--format", "amd"]),
    ]
    heading("Input", "Million records a second", "Peak MiB, 1 million", "Peak MiB, 10 million")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dump"
        for name, pieces, options in inputs:
            costs = []
            for records in (10**6, 10**7):
                with path.open("wb") as file:
                    file.writelines(pieces(records // BATCH))
                costs.append(min(cost(path, options) for _ in range(3)))
            row(name, f"{10 / costs[1][0]:.1f}", *(f"{peak:.0f}" for _, peak in costs))


if __name__ == "__main__":
    main()
