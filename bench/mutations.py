#!/usr/bin/env python3
"""Breaks correct kernels in small ways, and counts how often `lanescope check` notices. See README.md."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

from measure import HERE, KERNELS, LANESCOPE, heading, row

# What each operator looks for, and the texts that may take its place.
OPERATORS: dict[str, tuple[str, Callable[[re.Match[str]], list[str]]]] = {
    "drop a barrier": (r"\b(SYNC|__syncthreads|__syncwarp|__threadfence|__pipeline_wait_prior)\(\d?\)", lambda _: [""]),
    "shift an index": (r"\]", lambda _: [" + 1]", " - 1]"]),
    "drop an initialisation": (r"(?<=[\w\]]) = (0|0\.0f|-3\.0e38f|in\[GID_X\])(?=[;,])(?!.*\) )", lambda _: [""]),
    "weaken an atomic": (r"\b(atomic[A-Z]\w+|ATOMIC_ADD)(?=\()", lambda it: weaker(it[0])),
}
PLAIN_ATOMICS = """
__device__ inline int plain_atomicAdd(int *at, int value) { int old = *at; *at = old + value; return old; }
__device__ inline int plain_atomicExch(int *at, int value) { int old = *at; *at = value; return old; }
__device__ inline int plain_atomicCAS(int *at, int was, int is) { int old = *at; if (old == was) *at = is; return old; }
"""


def weaker(atomic: str) -> list[str]:
    name = atomic.replace("ATOMIC_ADD", "atomicAdd")
    return [f"plain_{name}", f"{name}_block"]


@dataclass(frozen=True)
class Mutant:
    """A kernel of a file, with `text` in place of `span`. An empty span leaves it correct."""

    path: Path
    kernel: str
    span: tuple[int, int] = (0, 0)
    text: str = ""

    def source(self) -> str:
        original = self.path.read_text()
        return original[: self.span[0]] + self.text + original[self.span[1] :]

    def __str__(self) -> str:
        number = self.path.read_text().count("\n", 0, self.span[0])
        return f"{self.path.name}:{number + 1}: {self.source().splitlines()[number].strip()}"


def subjects() -> Iterator[tuple[Mutant, int, int]]:
    """Each kernel, with where its body starts and ends."""
    for path in [*(HERE / f"kernels/{name}.cu" for name in KERNELS), HERE / "mutated.cu"]:
        for kernel in re.finditer(r"(?ms)^(?:KERNEL|__global__ void) (\w+)\(.*?\{(.*?)^\}", path.read_text()):
            yield Mutant(path, kernel[1]), *kernel.span(2)


def mutants(operator: str) -> Iterator[Mutant]:
    pattern, replacements = OPERATORS[operator]
    for subject, start, end in subjects():
        source = subject.path.read_text()
        for match in re.compile(pattern).finditer(source, start, end):
            line = source[source.rfind("\n", 0, match.start()) : match.start()]
            if not re.search(r"SHARED|__shared__|int seen\[10$", line):
                yield from (Mutant(subject.path, subject.kernel, match.span(), text) for text in replacements(match))


def judge(mutant: Mutant) -> tuple[bool, bool]:
    """Whether there is a finding, and whether the program's own check of its result fails."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        is_benchmark = mutant.path.stem in KERNELS
        others = [(HERE / f"kernels/{it}.cu").read_text() for it in KERNELS if is_benchmark and it != mutant.kernel]
        (folder / "kernels.cu").write_text("".join([PLAIN_ATOMICS, mutant.source(), *others]))
        main, program, report = HERE / "bench.cpp" if is_benchmark else "kernels.cu", folder / "a.out", folder / "r"
        flags = ["-w", "-std=c++17", "-arch=compute_80", "-cudart=shared", "-I."]
        subprocess.run(["nvcc", *flags, "-x", "cu", main], cwd=folder, check=True)
        command: list[str | Path] = [LANESCOPE, "check", "--skip=leak", "--report", report, program, mutant.kernel]
        subprocess.run([*command, "32"], capture_output=True, check=False)
        result = json.loads(report.read_text())
        return bool(result["findings"]), result["exit_code"] != 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--most", type=int, default=40, help="mutants for each operator")
    arguments = parser.parse_args()
    random, survivors = Random(arguments.seed), []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        correct = [subject for subject, *_ in subjects()]
        if failed := [it.kernel for it, verdict in zip(correct, pool.map(judge, correct), strict=True) if any(verdict)]:
            sys.exit(f"these have a finding or a wrong result before any change: {failed}")
        heading("Change", "Mutants", "Caught", "Caught though the result is right")
        for operator in OPERATORS:
            every = list(mutants(operator))
            chosen = random.sample(every, min(len(every), arguments.most))
            verdicts = list(pool.map(judge, chosen))
            caught = sum(found for found, _ in verdicts)
            row(operator, str(len(chosen)), str(caught), str(verdicts.count((True, False))))
            results = zip(chosen, verdicts, strict=True)
            survivors += [(operator, it, is_wrong) for it, (found, is_wrong) in results if not found]
    print("\nNot caught:")
    for operator, mutant, is_wrong in survivors:
        print(f"{operator}, result {'wrong' if is_wrong else 'right'}: {mutant}")


if __name__ == "__main__":
    main()
