"""The launches that test one case, and what each must give."""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from .cases import Case, Snippet, Value, accepts, encode
from .driver import Driver
from .harness import Columns, Launch, Supply

Expected = dict[str, list[Value]]

BLOCK_SIZES = [32, 64, 64, 80, 128]
LINEAR_TRIALS = 3


def plain_launch(snippet: Snippet, case: Case, threads: int = 1) -> tuple[Launch, Expected]:
    """Every thread loads its inputs and runs the code. A case with no block is repeated in `threads` threads."""
    block, copies = (case.block, 1) if case.block else ((threads, 1, 1), threads)
    inputs = {name: [encode(x, snippet.widths[name]) for x in column] * copies for name, column in case.inputs.items()}
    supplies, skipped = dict.fromkeys(inputs, Supply.LANES), [0] * math.prod((*case.grid, *block))
    launch = Launch(snippet, case.grid, block, inputs, supplies, list(case.results), skipped)
    return launch, {name: column * copies for name, column in case.results.items()}


def mismatch(launch: Launch, expected: Expected, actual: Columns) -> str | None:
    for name, column in actual.items():
        width = launch.snippet.widths[name]
        wanted = [launch.before(name, t) if skip else expected[name][t] for t, skip in enumerate(launch.skipped)]
        for thread, (want, bits) in enumerate(zip(wanted, column, strict=True)):
            if not accepts(want, bits, width):
                shown = f"{encode(want, width):#x}" if isinstance(want, int | float) else want
                return f"{name} is {bits:#x}, not {shown}, in {launch.describe(thread)}"
    return None


def diverged(launch: Launch, random: Random) -> Launch:
    threads = range(len(launch.skipped))
    cut = random.choice([1, 16, 31, min(32, threads[-1])])
    patterns = [[t < cut for t in threads], [t >= cut for t in threads], [t % 3 == 1 for t in threads]]
    return replace(launch, skipped=list(map(int, random.choice(patterns))))


def resupplied(launch: Launch, usual: Supply, other: Supply, random: Random) -> Launch:
    """One input in a way of its own, and the rest in the usual way."""
    chosen = random.choice(list(launch.inputs) or [""])
    return replace(launch, supplies={name: other if name == chosen else usual for name in launch.inputs})


def among_siblings(snippet: Snippet, case: Case, random: Random) -> tuple[Launch, Expected]:
    """Neighbouring threads take different cases of the snippet. Results that are not this case's go unchecked."""
    launch, expected = plain_launch(snippet, case, random.choice(BLOCK_SIZES))
    siblings = [other for other in snippet.cases if not other.block and other.inputs.keys() == case.inputs.keys()]
    for thread in random.sample(range(len(launch.skipped)), len(launch.skipped) // 2):
        for name, (value,) in random.choice(siblings).inputs.items():
            launch.inputs[name][thread] = encode(value, snippet.widths[name])
        for column in expected.values():
            column[thread] = None
    return launch, expected


def along_a_line(driver: Driver, snippet: Snippet, case: Case, random: Random) -> tuple[Launch, Expected]:
    """Inputs step from thread to thread, and meet the case's in one. The rest must agree with a plain launch."""
    launch, expected = plain_launch(snippet, case, random.choice(BLOCK_SIZES))
    threads = len(launch.skipped)
    pivot = random.choice([0, threads - 1, random.randrange(threads)])
    linear = resupplied(launch, random.choice([Supply.UNIFORM, Supply.LINEAR]), Supply.LINEAR, random)
    for name, column in launch.inputs.items():
        modulus = 1 << snippet.widths[name]
        step = random.choice([1, 1, -1, 2, 3, -8, modulus >> 6, modulus >> 1, random.randrange(modulus)])
        if linear.supplies[name] is Supply.LINEAR:
            column[:] = [(column[t] + (t - pivot) * step) % modulus for t in range(threads)]
    for name, plain in launch.run(driver).items():
        expected[name] = [*plain[:pivot], expected[name][pivot], *plain[pivot + 1 :]]
    return linear, expected


def trials(driver: Driver, snippet: Snippet, case: Case) -> Iterator[tuple[Launch, Expected]]:
    random = Random(f"{snippet.code}{case.inputs}")
    launch, expected = plain_launch(snippet, case, random.choice(BLOCK_SIZES))
    yield launch, expected
    if case.block:
        return
    uniform = resupplied(launch, Supply.UNIFORM, Supply.UNIFORM, random)
    yield uniform, expected
    yield diverged(uniform, random), expected
    yield resupplied(launch, Supply.LITERAL, random.choice([Supply.LITERAL, Supply.LANES]), random), expected
    launch, expected = among_siblings(snippet, case, random)
    yield launch, expected
    yield diverged(launch, random), expected
    for trial in range(LINEAR_TRIALS if case.inputs else 0):
        launch, expected = along_a_line(driver, snippet, case, random)
        yield (launch if trial else diverged(launch, random)), expected
