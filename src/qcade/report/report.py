"""All that a report says, and its results as one table."""

import statistics
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from qcade import user_code
from qcade.report.aggregate import Aggregate, aggregate
from qcade.report.atari import random_and_human
from qcade.report.cells import Record
from qcade.report.comparison import Comparison, Result
from qcade.report.statistics import Estimate, normalised
from qcade.scores import confidence_interval

_COLUMNS = (
    "environment", "sweep", "settings", "versus", "status", "seeds", "measure", "value", "ci95",
    "human_normalised", "mean_steps", "mean_seconds",
)  # fmt: skip


def _mean(values: list[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _result_record(comparison: Comparison, result: Result) -> Record:
    span = random_and_human(comparison.env)
    return {
        "environment": comparison.env,
        "sweep": comparison.sweep or None,
        "settings": result.name,
        "status": result.status,
        "seeds": len(result.scores),
        "measure": f"mean {comparison.measure}",
        "value": _mean(result.scores),
        "ci95": confidence_interval(result.scores),
        "human_normalised": span and _mean(normalised(result.scores, *span).tolist()),
        "mean_steps": _mean(result.steps),
        "mean_seconds": _mean(result.seconds),
    }


def _aggregate_records(across: Aggregate) -> list[Record]:
    found: list[tuple[tuple[str, str | None], str, Estimate]]
    found = [((name, None), across.measure, x) for name, x in across.means.items()]
    found += [(pair, "probability of improvement", x) for pair, x in across.improvements.items()]
    return [
        {"environment": across.title, "settings": first, "versus": second}
        | {"measure": measure.lower(), **estimate._asdict()}
        for (first, second), measure, estimate in found
    ]


@dataclass(frozen=True)
class Report:
    comparisons: list[Comparison]
    warnings: list[str]  # what was left out, and why

    @cached_property
    def aggregate(self) -> Aggregate | None:
        return aggregate(self.comparisons)

    def short_titles(self) -> list[str]:
        """For each plot to say which comparison it is of."""
        envs = [each.env for each in self.comparisons]
        names = [Path(env).name if user_code.names_file(env) else env for env in envs]
        counts = Counter(names)
        return [
            name if name and counts[name] == 1 else each.title
            for name, each in zip(names, self.comparisons, strict=True)
        ]

    def records(self) -> list[Record]:
        found = [_result_record(each, x) for each in self.comparisons for x in each.results]
        if self.aggregate:
            found += _aggregate_records(self.aggregate)
        return [dict.fromkeys(_COLUMNS) | record for record in found]
