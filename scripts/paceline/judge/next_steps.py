"""The command to run next, for a cell that is wrong, failed or slower."""

import shlex

from paceline.judge.result import CellResult
from paceline.store.job_files import FOLDER
from paceline.support.paths import RESULTS

# A failure in one of these stages is the runtime's, on a graph that can be cut.
REDUCIBLE_STAGES = ("compile:", "verify:", "cold start:")


def next_command(cell: CellResult, baseline: CellResult | None) -> str:
    row = cell.summary
    labels = (f"--{key}={getattr(row, key)}" for key in ("model", "shape", "device", "branch"))
    reduce = shlex.join(["paceline", "reduce", *labels]) if row.onnx_path else ""
    if row.status == "failed" and not (reduce and row.reason.startswith(REDUCIBLE_STAGES)):
        job = row.log.replace(str(RESULTS / "logs"), str(FOLDER), 1).removesuffix(".log")
        return shlex.join(["paceline", "job", f"{job}.json"]) if row.log else ""
    if row.status == "failed" or (row.status == "inaccurate" and row.cause):
        return reduce
    if not (baseline and cell.comparison and cell.comparison.verdict == "slower"):
        return ""
    if reduce and row.onnx_path == baseline.summary.onnx_path:
        return reduce
    traces = baseline.summary.trace_path, row.trace_path
    return shlex.join(["paceline", "trace", *traces]) if all(traces) else ""
