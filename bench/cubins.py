#!/usr/bin/env python3
"""Measures `lanescope disasm` and `lanescope asm`. See README.md."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import HERE, LANESCOPE, MIB, ROUNDS, heading, row, run

INSTRUCTION_BYTES = 16


def grown(text: str, size: int) -> str:
    """The text with the straight-line instructions of all its functions repeated, at the end of the last one."""
    lines = [line for line in text.splitlines(keepends=True) if line.startswith("\t[B") and "`" not in line]
    block = re.sub(r"/\*\w+\*/ ", "", "".join(line for line in lines if not re.search("EXIT|BRX|@lo|@hi", line)))
    end = text.index("\n", text.rindex("\t[B")) + 1
    return text[:end] + block * (size // (INSTRUCTION_BYTES * block.count("\n"))) + text[end:]


def measure(name: str, cubin: Path, rounds: int) -> None:
    text, again = cubin.with_suffix(".cuasm"), cubin.with_suffix(".again")
    there = [run(LANESCOPE, "disasm", cubin, "-o", text) for _ in range(rounds)]
    back = [run(LANESCOPE, "asm", text, "-o", again) for _ in range(rounds)]
    if again.read_bytes() != cubin.read_bytes():
        sys.exit(f"{name} did not come back as it was")
    with text.open() as lines:
        count = sum(line.startswith("\t[B") for line in lines)
    times = [min(each.seconds for each in runs) for runs in (there, back)]
    cells = [f"{1000 * seconds:,.1f} ms, {count / seconds / 1e6:.2f} M/s" for seconds in times]
    row(name, f"{count:,}", *cells, str(max(each.peak_bytes for each in there + back) // MIB))


def main() -> None:
    heading("Cubin", "Instructions", "`disasm`", "`asm`", "Peak MiB")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, source, flags in [
            ("a small kernel", "debugged", []),
            ("Thrust", "sort", []),
            ("Thrust, with `-G`", "sort", ["-G"]),
        ]:
            cubin = folder / f"{source}{len(flags)}.cubin"
            subprocess.run(["nvcc", "-cubin", "-arch=sm_90", *flags, HERE / f"{source}.cu", "-o", cubin], check=True)
            measure(title, cubin, ROUNDS)
        for megabytes in [10, 100]:
            text, cubin = folder / "grown.cuasm", folder / "grown.cubin"
            text.write_text(grown((folder / "sort0.cuasm").read_text(), megabytes * 10**6))
            subprocess.run([LANESCOPE, "asm", text, "-o", cubin], check=True, stderr=subprocess.DEVNULL)
            measure(f"Thrust's code repeated to {megabytes} MB", cubin, 2)


if __name__ == "__main__":
    main()
