import gzip
import json
import os
import subprocess

import pytest
from typer.testing import CliRunner

from paceline.commands.cli import app
from paceline.judge.cells import add_placement
from paceline.judge.result import SummaryRow
from paceline.measure.profile import summarize as profile_of
from paceline.measure.traces import loading
from paceline.measure.traces.attribution import inferences
from paceline.measure.traces.loading import load_trace
from paceline.measure.traces.timeline import timeline
from paceline.render.trace_summary import describe, summarize
from paceline.support.errors import PacelineError
from tests.projects import PACELINE, SHARED
from tests.traces.made import ort_run, read, span

TRACES = SHARED / "data/traces"
needs_shared = pytest.mark.skipif(not TRACES.is_dir(), reason="the shared traces are absent")
FIGURES = ("kernels", "kernel_us", "kernels_with_launch", "copies", "copy_us")
KINETO = [
    span("Trace", "PyTorch Profiler (0)", 100, 900, pid="Spans", tid="PyTorch Profiler"),
    span("kernel", "from before", 50, 70, pid=0, tid=7, correlation=1),
    span("cpu_op", "linear", 100, 100),
    span("cpu_op", "addmm", 110, 80),
    span("cuda_runtime", "cudaLaunchKernel", 120, 10, correlation=2),
    span("cpu_op", "triton_add", 200, 20),
    span("cuda_driver", "cuLaunchKernel", 205, 5, correlation=3),
    span("cuda_runtime", "cudaMemcpyAsync", 230, 10, correlation=4),
    span("cuda_runtime", "cudaDeviceSynchronize", 250, 250, correlation=5),
    # They run under another operator than their own, and overlap on two streams.
    span("kernel", "gemm", 200, 200, pid=0, tid=7, correlation=2, **{"External id": 3}),
    span("kernel", "add", 350, 100, pid=0, tid=8, correlation=3),
    span("gpu_memcpy", "Memcpy DtoH", 470, 30, pid=0, tid=7, correlation=4),
]


def trace_command(*arguments):
    done = CliRunner().invoke(app, ["trace", *map(str, arguments)], catch_exceptions=False)
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def saved(path, events):
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def times(summary):
    return {row.operator: (row.calls, row.self_us, row.device_us) for row in summary.operators}


@needs_shared
@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("kineto_mi250", (14, 110.881, 14, 2, 38.161)),
        ("kineto_a100_alexnet", (79, 10692, 79, 16, 55503)),
        ("kineto_a100_event_sync", (4, 49, 4, 1, 2)),
    ],
)
def test_real_gpu_traces_and_our_timelines_of_them_give_the_known_figures(tmp_path, name, figures):
    found = trace_command(TRACES / f"{name}.json.gz", "--json", "--perfetto", tmp_path / "t.json")
    for summary in (found, trace_command(tmp_path / "t.json", "--json")):
        assert tuple(summary[key] for key in FIGURES) == figures


@needs_shared
def test_a_real_paddle_trace_gives_the_known_calls_and_slowest_operator():
    found = trace_command(TRACES / "paddle_cpu_minilm.json", "--json")
    assert sum(row["calls"] for row in found["operators"]) == 105
    assert found["operators"][0]["operator"] == "onednn_op.fused_matmul"


def test_kernels_go_to_the_innermost_operator_of_their_launch():
    found = summarize(read(KINETO))
    assert times(found) == {"addmm": (1, 70, 200), "triton_add": (1, 15, 100), "linear": (1, 20, 0)}
    assert (found.kernels, found.copy_us, found.wait_us, found.runtime_us) == (2, 30, 250, 25)
    assert (found.device_busy_us, found.device_idle_us) == (280, 120)


def test_the_timeline_has_an_arrow_from_each_launch():
    events = json.loads(timeline(read(KINETO).events))["traceEvents"]
    starts, ends = ({e["id"]: e["ts"] for e in events if e["ph"] == phase} for phase in "sf")
    assert [(starts[key], ends[key]) for key in starts] == [(20, 100), (105, 250), (130, 370)]


def test_paddles_xpu_trace_gives_kernel_wait_and_copy_times():
    def host(category, name, start, length, key=0):
        return span(
            category, f"{name}[1.000 us]", start, length, 9, "9(C++)", **{"correlation id": key}
        )

    events = [
        host("Operator", "pd_op.matmul", 0, 100),
        host("CudaRuntime", "xpu_launch_async", 5, 10, key=7),
        host("CudaRuntime", "xpu_wait", 20, 50),
        host("CudaRuntime", "xpu_memcpy", 200, 8),
        span("Kernel", "fc[2.000 ms]", 30, 35, 0, 0, **{"correlation id": 7}),
        {},
    ]
    found = summarize(read(events))
    assert times(found) == {"matmul": (1, 40, 35)}
    assert (found.source, found.wait_us, found.copies, found.copy_us) == ("Paddle", 50, 1, 8)


def test_onnxruntimes_kernels_go_to_their_own_run_of_the_node():
    kernels = [
        span("Kernel", "gemm", start, us, -1, -1, parent_name="MatMul_kernel_time", stream="7")
        for start, us in ((8, 30), (108, 50))
    ]
    runs = [event for start in (0, 100) for event in ort_run(start, 90, ("MatMul", 1, 5))]
    found = inferences(read(runs + kernels))
    assert [[e.device_us for e in run if e.kind == "operator"] for run in found] == [[30], [50]]


def test_a_provider_that_takes_only_a_few_nodes_is_flagged():
    def placed(cpu_us):
        nodes = ("Add", 0, 100 - cpu_us, "MIGraphX"), ("Conv", 100 - cpu_us, cpu_us, "CPU")
        [events] = inferences(read(ort_run(0, 100, *nodes)))
        labels = dict.fromkeys(["model", "shape", "branch", "device"], "x")
        row = SummaryRow(**labels, status="ok", provider="MIGraphX", card="a card")
        add_placement(row, profile_of([[[(events, 100_000)]]]))
        return row

    row = placed(cpu_us=90)
    assert row.provider_shares == {"CPU": 0.9, "MIGraphX": 0.1}
    assert row.warnings[0] == "MIGraphX ran only part of the graph: its time was 90% on CPU"
    assert row.device_busy_ms is None
    [uncaptured] = placed(cpu_us=2).warnings
    assert "device time was not captured" in uncaptured


def ort_trace(*lengths):
    return [e for n, us in enumerate(lengths) for e in ort_run(n * 10**6, us + 2, ("Conv", 1, us))]


def test_time_in_an_unknown_category_is_counted_or_said():
    events = ort_trace(100, 100)
    events[0]["cat"] = "Operator"
    found = summarize(read([*events, span("Mystery", "wait", 5, 40)]))
    assert times(found)["Conv"][:2] == (2, 200)
    assert "1 event of 40 µs in all, in the unknown category 'Mystery'" in found.warnings[0]
    events[2]["name"] = "Conv"
    assert "not counted: 1 event of 100 µs in all, named like 'Conv'" in read(events).warnings


def test_a_very_slow_first_run_is_dropped():
    found = summarize(read(ort_trace(90_000, 100, 110, 90)))
    assert (found.warmup_dropped, found.inferences, times(found)["Conv"][:2]) == (1, 3, (3, 300))


@pytest.mark.parametrize("zipped", [False, True])
def test_a_cut_off_trace_is_read_and_flagged(tmp_path, zipped):
    content = json.dumps(ort_trace(*[100] * 500)).encode()
    content = gzip.compress(content) if zipped else content
    (tmp_path / "t").write_bytes(content[: len(content) * 2 // 3])
    found = summarize(load_trace(tmp_path / "t"))
    assert 200 < found.inferences < 500
    assert times(found)["Conv"][0] == found.inferences
    assert any("cut off" in warning for warning in found.warnings)


def test_a_trace_with_no_device_events_gives_no_device_time_and_not_zero():
    found = summarize(read([e for e in KINETO if e["pid"] != 0]))
    assert {getattr(found, key) for key in FIGURES} == {None}
    assert {row.device_us for row in found.operators} == {None}
    assert "kernel_us: not captured" in describe(found)


def test_a_diff_is_for_one_inference(tmp_path):
    a, b = saved(tmp_path / "a", ort_trace(100, 100)), saved(tmp_path / "b", ort_trace(*[130] * 5))
    [row] = trace_command(a, b, "--json")["operators"]
    assert (row["operator"], row["self_us_change"], row["calls_b"]) == ("Conv", 30, 1)
    assert "for one inference" in trace_command(a, b)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not JSON"),
        (b"{}", "no `traceEvents`"),
        (b"[]", "holds no operator"),
        (b"[1]", "cannot read"),
        (b'[{"ph": "X", "cat": "cpu_op", "name": "a"}]', "an event has no 'ts'"),
        (json.dumps([span("cpu_op", "a", 0, float("nan"))]).encode(), "not a number"),
        (b"\x1f\x8b not really zipped", "cannot read"),
        (b" " * 5000, "past the limit"),
        (gzip.compress(b" " * 5000), "past the limit"),
        (gzip.compress(b" " * 5000) + gzip.compress(b"[]"), "past the limit"),
    ],
    ids=[
        "empty",
        "no list of events",
        "no events",
        "a number for an event",
        "no start time",
        "NaN for a length",
        "damaged gzip",
        "too large",
        "too large unzipped",
        "too large in the first gzip member",
    ],
)
def test_what_is_no_trace_or_too_large_is_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(loading, "LARGEST_BYTES", 4000)
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(PacelineError, match=message):
        load_trace(tmp_path / "t")


def test_a_trace_with_no_operators_has_a_summary():
    found = summarize(read([event for event in KINETO if event["cat"] != "cpu_op"]))
    assert "operator events: not captured" in describe(found)
    assert found.kernels == 2


def test_xpu_launches_and_times_written_as_text_are_read():
    text = json.dumps(KINETO).replace("cuda_runtime", "xpu_runtime")
    other = [event | {"ts": str(event["ts"])} for event in json.loads(text)]
    assert summarize(read(other)) == summarize(read(KINETO))


@pytest.mark.parametrize("name", ['say "hi"', 'f("a", "b")', "C:\\dir"])
def test_a_name_that_was_not_escaped_loses_no_event(tmp_path, name):
    events = [span("cpu_op", "odd" if n == 3 else "add", 10 * n, 5) for n in range(10)]
    (tmp_path / "t").write_text(json.dumps(events, indent=1).replace("odd", name))
    found = summarize(load_trace(tmp_path / "t"))
    assert {row.operator: row.calls for row in found.operators} == {"add": 9, name: 1}


def test_damage_in_the_middle_is_named_and_not_taken_for_the_end(tmp_path):
    lines = [json.dumps(span("cpu_op", "add", 10 * n, 5)) for n in range(10)]
    lines[3] = lines[3].replace("30", "3 0")
    (tmp_path / "t").write_text("[" + ",\n".join(lines) + "]")
    with pytest.raises(PacelineError, match="on line 4 is not JSON"):
        load_trace(tmp_path / "t")


def test_a_trailing_comma_is_not_a_cut(tmp_path):
    (tmp_path / "t").write_text(json.dumps(KINETO)[:-1] + ",]")
    assert summarize(load_trace(tmp_path / "t")) == summarize(read(KINETO))


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    trace = saved(tmp_path / "t", [span("cpu_op", "café", 0, 5)])
    variables = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"caf\\xe9" in subprocess.check_output([*PACELINE, "trace", trace], env=variables)
