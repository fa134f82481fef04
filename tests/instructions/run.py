"""Runs the instruction tests on whichever libcuda.so.1 the process finds: a GPU's, or lanescope's."""

import argparse
import math
import sys
from pathlib import Path

from runner.cases import Case, Snippet, parse
from runner.driver import Driver, DriverError, TargetError
from runner.trials import BLOCK_SIZES, mismatch, plain_launch, trials


def check(driver: Driver, snippet: Snippet, case: Case) -> str | None:
    if driver.sass_target:
        # Each other trial would need a run of ptxas for each case.
        launch, expected = plain_launch(snippet, case, BLOCK_SIZES[1])
        return mismatch(launch, expected, launch.run(driver))
    problems = (mismatch(launch, expected, launch.run(driver)) for launch, expected in trials(driver, snippet, case))
    return next(filter(None, problems), None)


def record(driver: Driver, snippet: Snippet, case: Case, path: Path) -> str | None:
    """Rewrites a case's results if the device gives others."""
    launch, expected = plain_launch(snippet, case)
    actual = launch.run(driver)
    if problem := mismatch(launch, expected, actual):
        results = []
        for name, column in actual.items():
            listed = f"[{', '.join(map(hex, column))}][cta * {math.prod(launch.block)} + t]"
            results.append(f"{name}={listed if len(set(column)) > 1 else hex(column[0])}")
        lines = path.read_text().split("\n")
        lines[case.line - 1] = f"{lines[case.line - 1].split('->')[0]}-> {', '.join(results)}"
        path.write_text("\n".join(lines))
    return problem


def run_file(driver: Driver, path: Path, recording: bool) -> list[bool]:
    """Whether each case passed."""
    passed = []
    for snippet in parse(path):
        for case in snippet.cases:
            try:
                problem = record(driver, snippet, case, path) if recording else check(driver, snippet, case)
                if case.block or case is snippet.cases[-1]:
                    # Loading it again gives the next case fresh variables.
                    driver.unload()
            except TargetError:
                print(f"left out {path.name}:{case.line} and the rest of its paragraph: too new for the target")
                break
            except DriverError as error:
                problem = str(error)
                driver.reset()
            if problem:
                print(f"{path}:{case.line}: {snippet.code.split(';')[0].strip()}: {problem}", flush=True)
            passed.append(problem is None)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="rewrite the results that the device disagrees with")
    parser.add_argument("files", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ptx")))
    arguments = parser.parse_args()
    driver = Driver()
    passed = [case for path in arguments.files for case in run_file(driver, path, arguments.record)]
    print(f"{sum(passed)} of {len(passed)} cases agree with {driver.name()}")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
