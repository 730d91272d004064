"""Reading a trace of a million events, against json.load; and refusing one past the limit."""

import gzip
import json
import time
from pathlib import Path

from benchmarks import rig
from paceline.measure.traces.loading import LARGEST_BYTES, load_trace
from paceline.render.trace_summary import summarize
from paceline.support.errors import PacelineError

EVENTS = 1_000_000


def write_trace(path: Path) -> None:
    """Write nested operators, each with a launch and a kernel, so a reader can skip no event."""
    parts = [
        ("cpu_op", 0, 18, 1),
        ("cpu_op", 1, 15, 1),
        ("cuda_runtime", 2, 5, 1),
        ("kernel", 9, 12, 0),
    ]
    events = [
        {"ph": "X", "cat": category, "name": f"{category}{key % 50}", "pid": pid, "tid": 7}
        | {"ts": 20.0 * key + offset, "dur": length}
        | {"args": {"External id": key} | ({} if category == "cpu_op" else {"correlation": key})}
        for category, offset, length, pid in parts
        for key in range(EVENTS // len(parts))
    ]
    path.write_text(json.dumps({"traceEvents": events}))


def main() -> None:
    rig.enter_work_folder()
    write_trace(path := Path("million.json"))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        json.loads(path.read_bytes())
        middle = time.perf_counter()
        assert summarize(load_trace(path)).kernels_with_launch == EVENTS // 4
        times.append((middle - start, time.perf_counter() - middle))
    plain, ours = map(min, zip(*times, strict=True))
    print(f"json.load {plain:.1f} s; read and summed {ours:.1f} s, {ours / plain:.2f} times that")

    with gzip.open(path, "wb", compresslevel=1) as zipped:
        for _ in range(1 + (LARGEST_BYTES >> 24)):
            zipped.write(b" " * (1 << 24))
    start = time.perf_counter()
    try:
        load_trace(path)
    except PacelineError as error:
        print(f"refused in {time.perf_counter() - start:.4f} s: {error}")
    path.unlink()


if __name__ == "__main__":
    main()
