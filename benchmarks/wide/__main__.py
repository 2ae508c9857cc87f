"""Every feature as users call it, at a usual size and at ten times that, beside a baseline.

    python -m benchmarks.wide [--only WORDS ...] [--scale SHARE]

Times and peaks are those at the larger size. Growth is that time over the time at the usual size,
so above 10 it outgrows the input. A `!` marks that, and a ratio above what the case allows.
"""

import argparse
import sys
from typing import NamedTuple

from benchmarks.costs import MEGABYTE, print_header, print_row
from benchmarks.wide import columns, engine, models, scoring, service, uploads
from benchmarks.wide.case import Bench, Case, open_bench
from benchmarks.wide.measuring import Cost, measure

CASES = [
    case for group in (uploads, columns, scoring, models, service, engine) for case in group.CASES
]
LARGER = 10


class Result(NamedTuple):
    case: Case
    size: int
    usual: Cost
    large: Cost
    baseline: Cost

    @property
    def ratio(self) -> float:
        return self.large.seconds / self.baseline.seconds

    @property
    def growth(self) -> float:
        return self.large.seconds / self.usual.seconds

    def cells(self) -> list[str]:
        return [
            self.case.name,
            f"{self.size:,} {self.case.unit}",
            self.case.baseline,
            *(f"{cost.seconds:.3f}" for cost in (self.large, self.baseline)),
            *(f"{cost.peak_bytes / MEGABYTE:.0f}" for cost in (self.large, self.baseline)),
            f"{self.growth:.1f}{' !' * (self.growth > LARGER)}",
            f"{self.ratio:.2f}{' !' * (self.ratio > self.case.allowed_ratio)}",
        ]


def run(bench: Bench, case: Case, scale: float) -> Result:
    size = max(1, round(case.size * scale))
    contest = case.set_up(bench, size)
    for work in contest:  # so that neither side's time includes its imports
        work()
    usual = measure(contest.ours)
    contest = case.set_up(bench, LARGER * size)
    return Result(case, LARGER * size, usual, measure(contest.ours), measure(contest.baseline))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    parser.add_argument("--scale", type=float, default=1, help="a factor for every size")
    arguments = parser.parse_args()
    cases = [case for case in CASES if any(part in case.name for part in arguments.only)]
    if not cases:
        parser.error(f"the cases are: {', '.join(case.name for case in CASES)}")
    results = []
    with open_bench() as bench:
        for case in cases:
            print(case.name, file=sys.stderr)
            results.append(run(bench, case, arguments.scale))
    figures = "Time, s", "Baseline, s", "Peak, MB", "Baseline, MB", "Growth", "Ratio"
    print_header("Case", "Size", "Baseline", *figures)
    for result in sorted(results, key=lambda each: each.ratio / each.case.allowed_ratio):
        print_row(*result.cells())


if __name__ == "__main__":
    main()
