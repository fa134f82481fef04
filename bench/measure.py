#!/usr/bin/env python3
"""Measures lanescope's speed and memory. See README.md."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "target/bench"
LANESCOPE = Path(os.environ.get("LANESCOPE", HERE.parent / "target/release/lanescope"))
KERNELS = sorted(path.stem for path in HERE.glob("kernels/*.cu"))
MIB = 1 << 20
ROUNDS = 7
CHECK_DIVISOR = "4"


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    last_line: bytes

    @property
    def reported_seconds(self) -> float:
        return float(self.last_line.split()[-1])

    @property
    def buffer_bytes(self) -> int:
        return int(self.last_line.split()[-2])


def run(*command: str | Path) -> Run:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} ended with status {process.returncode}")
        output.seek(max(0, output.tell() - 100))
        return Run(seconds, usage.ru_maxrss * 1024, output.read().strip().split(b"\n")[-1])


def build(target: str) -> None:
    if subprocess.run(["make", "-s", "-C", HERE, f"BUILD={BUILD}", target], check=False).returncode:
        sys.exit(f"cannot build the {target} benchmarks: README.md lists what they need")


def ours(name: str, *options: str, verb: str = "run") -> list[str | Path]:
    return [LANESCOPE, verb, *options, BUILD / "bench-cuda", name]


def best_seconds(*commands: list[str | Path], rounds: int = ROUNDS) -> list[float]:
    """Takes the commands in turn, so that a slow spell of the machine does not fall on one of them."""
    results = [[run(*command).reported_seconds for command in commands] for _ in range(rounds)]
    return [min(times) for times in zip(*results, strict=True)]


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def kernels(names: list[str], options: list[str]) -> None:
    build("opencl")
    heading("Kernel", "lanescope, ms", "OpenCL, ms", "Ratio")
    ratios = []
    for name in names:
        here, there = best_seconds(ours(name, *options), [BUILD / "bench-opencl", name])
        ratios.append(here / there)
        row(name, f"{here * 1e3:.1f}", f"{there * 1e3:.1f}", f"{ratios[-1]:.2f}")
    row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}")


def cores(names: list[str], options: list[str]) -> None:
    heading("Kernel", "One thread, ms", "Two threads, ms", "Speed-up")
    for name in names:
        one, two = best_seconds(*(ours(name, *options, "--threads", threads) for threads in "12"))
        row(name, f"{one * 1e3:.1f}", f"{two * 1e3:.1f}", f"{one / two:.2f}")


def warps(options: list[str]) -> None:
    heading("Kernel", "Measured")
    jobs = {
        "shuffles": "Sorting 4 million keys within warps, by shuffles",
        "mma": "A product of 1024³ halves, by `mma`",
    }
    for job, title in jobs.items():
        [seconds] = best_seconds([LANESCOPE, "run", *options, BUILD / "warps", job])
        row(title, f"{seconds * 1e3:.0f} ms")


def check(names: list[str], options: list[str]) -> None:
    build("opencl")
    heading("Kernel", "`check`, ms", "Over `run`", "Over OpenCL", "Buffers, MiB", "Shadow over buffers")
    ratios = []
    for name in names:
        checked, plain = ([*ours(name, *options, verb=verb), CHECK_DIVISOR] for verb in ("check", "run"))
        here, unchecked, there = best_seconds(checked, plain, [BUILD / "bench-opencl", name, CHECK_DIVISOR], rounds=3)
        ratios.append((here / unchecked, here / there))
        full = run(*ours(name, *options, verb="check"))
        shadow = full.peak_bytes - run(*ours(name, *options)).peak_bytes
        memory = f"{full.buffer_bytes / MIB:.0f}", f"{shadow / full.buffer_bytes:.1f}"
        row(name, f"{here * 1e3:.0f}", *(f"{ratio:.1f}" for ratio in ratios[-1]), *memory)
    means = (f"{statistics.geometric_mean(column):.1f}" for column in zip(*ratios, strict=True))
    row("geometric mean", "", *means, "", "")


def overheads(options: list[str]) -> None:
    def job(name: str, size: int) -> Run:
        return run(LANESCOPE, "run", *options, BUILD / "overheads", name, str(size))

    hello = statistics.median(job("lines", 1).seconds for _ in range(21))
    bare = statistics.median(run(BUILD / "overheads").seconds for _ in range(21))
    lines = job("lines", 1_000_000)
    heading("Cost", "Measured")
    row("Start-up added to a hello program", f"{(hello - bare) * 1e3:.1f} ms")
    row("Empty launch, queued", f"{job('queued', 100_000).reported_seconds * 1e6:.1f} µs")
    row("Empty launch and a wait for it", f"{job('awaited', 20_000).reported_seconds * 1e6:.1f} µs")
    row("Replaying a graph, for each node", f"{job('replays', 1000).reported_seconds * 1e6:.1f} µs")
    row("Peak memory beyond a 512 MiB allocation", f"{job('mebibytes', 512).peak_bytes / MIB - 512:.0f} MiB")
    row("Printing a million lines", f"{lines.seconds:.2f} s")
    row("Peak memory while printing them", f"{lines.peak_bytes / MIB:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", nargs="?", choices=["kernels", "cores", "warps", "check", "overheads"], help="default: all"
    )
    parser.add_argument("--kernel", action="append", choices=KERNELS, help="only this kernel; may be repeated")
    parser.add_argument("--simd", help="passed to `lanescope run`")
    arguments = parser.parse_args()
    if not LANESCOPE.exists():
        sys.exit(f"there is no {LANESCOPE}: run `cargo build --release`, or set LANESCOPE")
    names, options = arguments.kernel or KERNELS, ["--simd", arguments.simd] if arguments.simd else []
    build("cuda")
    if arguments.table in (None, "kernels"):
        kernels(names, options)
    if arguments.table in (None, "cores"):
        cores(names, options)
    if arguments.table in (None, "warps"):
        warps(options)
    if arguments.table in (None, "check"):
        check(names, options)
    if arguments.table in (None, "overheads"):
        overheads(options)


if __name__ == "__main__":
    main()
