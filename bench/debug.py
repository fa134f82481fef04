#!/usr/bin/env python3
"""Measures `lanescope debug`. See README.md."""

import re
import subprocess
import sys
import time

from measure import BUILD, HERE, LANESCOPE, heading, row

ROUNDS = 5
STEPS = 15
CLOCK = "python import time; print('clock', time.time())"


def build(name: str) -> str:
    BUILD.mkdir(parents=True, exist_ok=True)
    subprocess.run(["nvcc", "-G", "-arch=sm_80", HERE / f"{name}.cu", "-o", BUILD / name], check=True)
    return str(BUILD / name)


def intervals(commands: list[str], *program: str) -> list[float]:
    """The seconds from the start of `lanescope` to the first CLOCK, and from each CLOCK to the next, at their best."""
    command = [str(LANESCOPE), "debug", "--batch", *(word for line in commands for word in ["-ex", line]), *program]
    rounds = []
    for _ in range(ROUNDS):
        start = time.time()
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.stderr or "hit Breakpoint" not in result.stdout:
            sys.exit(result.stdout + result.stderr)
        times = [start, *map(float, re.findall(r"^clock (.*)", result.stdout, re.MULTILINE))]
        rounds.append([after - before for before, after in zip(times, times[1:], strict=False)])
    return [min(samples) for samples in zip(*rounds, strict=True)]


def main() -> None:
    kernel, thrust = build("debugged"), build("sort")
    heading("What", "Measured")
    last_thread = "break 16 if blockIdx.x == 4095 && threadIdx.x == 255"
    [reached] = intervals([last_thread, "run", CLOCK], kernel, "4096")
    row("Reaching the last of 1,048,576 threads", f"{reached:.2f} s")
    for blocks in [1, 4096]:
        stop = [f"break 9 if blockIdx.x == {blocks - 1} && threadIdx.x == 255", "run", "delete", CLOCK]
        steps = intervals(stop + ["next", CLOCK] * STEPS + ["reverse-next", CLOCK] * STEPS, kernel, str(blocks))
        for name, times in [("next", steps[1 : STEPS + 1]), ("reverse-next", steps[STEPS + 1 :])]:
            row(f"The slowest `{name}`, in the last of {blocks * 256:,} threads", f"{1000 * max(times):.1f} ms")
    ptx = subprocess.run([LANESCOPE, "ptx", "extract", thrust], capture_output=True, check=True).stdout
    [first] = intervals(["break sort.cu:11", "run", CLOCK], thrust)
    row(f"The first breakpoint in a Thrust program with {len(ptx) / 1e6:.1f} MB of PTX", f"{first:.2f} s")


if __name__ == "__main__":
    main()
