"""Made-up histories: as tracks with the noise of real heats, and as records on disk."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from paceline.analysis.change_points import OUTSIDE, Track
from paceline.analysis.estimates import Interval
from paceline.history.recording import STAMP
from paceline.judge.result import CellResult
from tests.history import WholeRecord

# These are the deviation of a heat's ratio and its median half-width, from docs/benchmarks.md.
NOISES = {"bert": (0.0038, 0.009), "bert, loaded": (0.0064, 0.02), "decode": (0.0036, 0.017)}
WIDTHS_SCATTER, THRESHOLD = 0.3, 0.02
AS_METRIC = {"slower": "worse", "faster": "better"}
START = datetime(2026, 1, 1, tzinfo=UTC)


def baselines_for(runs: int, moves_every: int) -> np.ndarray:
    """The baseline moves to the version before after so many runs, or never if that is 0."""
    if not moves_every:
        return np.full(runs, OUTSIDE)
    return np.arange(runs) // moves_every * moves_every - 1


def track(levels: Iterable[float], noise: str, moves_every: int, rng: np.random.Generator) -> Track:
    """A noisier run has a wider interval, though that is itself only an estimate."""
    logs, (deviation, width) = np.log([*levels, 1.0]), NOISES[noise]
    runs = len(logs) - 1
    scale, guess = rng.lognormal(0, WIDTHS_SCATTER, (2, runs))
    errors = deviation * scale / math.exp(WIDTHS_SCATTER**2) * rng.standard_normal(runs)
    baselines = baselines_for(runs, moves_every)
    return Track(logs[:-1] - logs[baselines] + errors, width * scale * guess**0.5, baselines)


def write_run(
    folder: Path, record: WholeRecord, run: int, figures: Iterable[tuple[float, float]], base: int
) -> None:
    """Store the record as this run, with a log ratio and a half-width for each comparison."""
    when, figures = START + timedelta(hours=run), iter(figures)
    for index, cell in enumerate(record.result.cells):
        cell.provenance.measured, cell.provenance.heat_id = when.isoformat(), f"{run}-{index // 2}"
        commit = f"{(run if cell.comparison else base) + 1:04}".ljust(40, "a")
        cell.provenance.recipe |= {"commit": commit, "git": f".@{commit}"}
        if cell.comparison:
            _set_ratios(cell, *next(figures))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{when:{STAMP}}-{run:08}.json").write_text(record.model_dump_json())


def _set_ratios(cell: CellResult, log_ratio: float, width: float) -> None:
    for row in (cell.comparison, *cell.metrics):
        sign = -1 if getattr(row, "metric", "") == "throughput" else 1
        middle = sign * log_ratio
        row.ratio, row.ci_low, row.ci_high = (math.exp(middle + end) for end in (0, -width, width))
        # The ratios of a rate run the other way, and its verdict does not.
        found = Interval(*(math.exp(log_ratio + end) for end in (0, -width, width)))
        verdict = found.verdict(THRESHOLD)
        row.verdict = verdict if row is cell.comparison else AS_METRIC.get(verdict, verdict)
