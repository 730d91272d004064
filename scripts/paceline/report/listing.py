"""What `paceline history` prints."""

from collections.abc import Mapping
from pathlib import Path

from paceline.report import files, history
from paceline.report.changes import ChangePointRow, Search
from paceline.report.past import read_series
from paceline.support.errors import PacelineError


def listing(
    results: Path, labels: Mapping[str, str], changes: bool, as_csv: bool, all_metrics: bool
) -> str:
    folder = results / files.HISTORY.name
    of_what = " of such a cell" if labels else ""
    nothing = PacelineError(f"{folder} holds no measurement{of_what}")
    if not (changes or as_csv):
        if not (found := history.series(folder, labels)):
            raise nothing
        return "\n".join(history.describe(cells, all_metrics) for cells in found)
    if not (every := list(read_series(folder, labels).values())):
        raise nothing
    if not as_csv:
        return Search(every).describe()
    from paceline.report.frames import csv_of, frame_of, history_frame

    return csv_of(frame_of(ChangePointRow, Search(every).rows) if changes else history_frame(every))
