"""What is asked of any card, on a simulated one."""

import json
import random
import threading

import pytest

from paceline.config.devices import Device
from paceline.measure import card_checks, machine
from paceline.measure.process import OUT_OF_MEMORY
from paceline.measure.traces.attribution import inferences
from paceline.measure.traces.events import Event
from paceline.measure.traces.loading import load_trace
from paceline.plugins import Refusal, cards, vulkan
from paceline.prepare import hardware
from paceline.support.errors import PacelineError
from paceline.worker.waiting import work_left

MS = 1_000_000
CPU, GPU = "CPUExecutionProvider", "WebGpuExecutionProvider"


class Queue:
    """A card on a fake clock. A timed call waits for this share of its work."""

    def __init__(self, work_ms, copy_ms, waited, seed):
        self.now = self.free_at = 0
        self.work, self.copy, self.waited = work_ms * MS, copy_ms * MS, waited
        self.random = random.Random(seed)

    def submit(self, waited):
        work = self.work * (1 + self.random.expovariate(5))
        self.free_at = max(self.now, self.free_at) + work
        self.now = self.now + 10_000 if not waited else self.free_at - (1 - waited) * work

    def calls(self, count):
        times = []
        for _ in range(count):
            began = self.now
            self.submit(self.waited)
            times.append(self.now - began)
        return times

    def fetch(self):
        self.submit(1)
        self.now += self.copy * (1 + self.random.expovariate(5))


@pytest.mark.parametrize(("work_ms", "copy_ms"), [(150, 1), (1, 0.05), (1, 20)])
def test_a_call_that_does_not_wait_is_told_from_one_that_does(work_ms, copy_ms):
    def refused(waited):
        queues = (Queue(work_ms, copy_ms, waited, seed) for seed in range(200))
        return sum(bool(work_left(q.calls, q.fetch, lambda q=q: q.now)) for q in queues)

    assert refused(1) <= 1
    assert refused(0) >= 198


def test_one_quick_call_on_the_idle_card_is_no_work_left():
    queue, speeds = Queue(150, 1, 1, seed=0), iter([150, 90])

    def fetch():
        queue.work = next(speeds, 150) * MS
        queue.fetch()
        queue.work = 150 * MS

    assert work_left(queue.calls, fetch, lambda: queue.now) is None


def node(name, operator, provider, us):
    return Event("operator", name, 0, us, (0, 0), operator, provider, self_us=us)


def test_a_card_may_leave_shape_arithmetic_to_the_cpu_but_not_most_of_the_work():
    shapes = [node(f"s{index}", "Gather", CPU, 5) for index in range(300)]
    call, small = Event("call", "model_run", 0, 1700, (0, 0)), node("r", "Relu", GPU, 100)
    card_checks.judge_placement([[call, *shapes, small]], GPU)
    with pytest.raises(PacelineError, match="fell back to the CPU for 88% of the time, in LSTM"):
        card_checks.judge_placement([[call, node("l", "LSTM", CPU, 1500), small]], GPU)
    with pytest.raises(PacelineError, match="took no node"):
        card_checks.judge_placement([[call, *shapes, node("m", "MemcpyFromHost", GPU, 9)]], GPU)


@pytest.mark.parametrize("names", [("a", "b"), ("", "")], ids=["named", "unnamed"])
def test_webgpu_programs_go_to_their_own_node_and_call(tmp_path, names):
    def span(category, name, start, length, **args):
        where = {"ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": length}
        return {"cat": category, "name": name, "args": args, **where}

    events = []
    for call in range(2):
        events.append(span("Session", "model_run", 5000 + 1000 * call, 900))
        for index, name in enumerate(names):
            title, start = f"{name or f'MatMul_{index}'}_kernel_time", 1000 * call + 10 * index
            events.append(span("Node", title, 5010 + start, 5, op_name="MatMul", provider=GPU))
            length = 100 * (1 + index + 2 * call)
            events.append(span("Api", f"{name}&MatMul&P", start, length, cache_key=""))
    (tmp_path / "t.json").write_text(json.dumps(events))
    calls = inferences(load_trace(tmp_path / "t.json"))
    found = [[e.device_us for e in call if e.kind == "operator"] for call in calls]
    assert found == [[100, 200], [300, 400]]


def test_software_is_never_left_for_a_runtime_to_take_under_a_cards_name(monkeypatch):
    card = vulkan.Device({"name": "Radeon", "id": "1", "driver": "radv"}, vulkan.DISCRETE, 0x744C)
    software = vulkan.Device({"name": "llvmpipe", "id": "2", "driver": "Mesa"}, vulkan.CPU, 0)
    monkeypatch.setattr("os.environ", variables := {})
    monkeypatch.setattr(vulkan, "devices", lambda: [card] if variables else [card, software])
    assert vulkan.only_card(0) == card.card
    assert variables["VK_LOADER_DEVICE_ID_FILTER"] == "0x744c"
    monkeypatch.setattr(vulkan, "devices", lambda: [card, software])
    with pytest.raises(Refusal, match="might take another device than Radeon"):
        vulkan.only_card(0)


def test_a_cards_memory_is_read_from_the_kernel_once_for_each_client(tmp_path, monkeypatch):
    monkeypatch.setattr(cards, "PROCESSES", tmp_path)
    (opened := tmp_path / "7/fdinfo").mkdir(parents=True)
    own = "drm-client-id:\t4\ndrm-total-vram:\t3 MiB\ndrm-memory-vram:\t3072 KiB\n"
    own += "drm-total-gtt:\t1024 KiB\ndrm-total-cycles-rcs:\t99\ndrm-resident-vram:\t3 MiB\n"
    for name, text in {"0": "pos:\t0\n", "5": own, "6": own}.items():
        (opened / name).write_text(text)
    card = {"name": "", "id": "GPU-0", "driver": ""}
    assert (cards.memory_on(card, [7]), cards.memory_on(card, [8])) == (4 << 20, None)


def test_two_jobs_never_have_one_card_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    entered = {0: threading.Event(), 1: threading.Event()}

    def enter(index):
        with hardware.card_lock(Device(name="d", target="tensorrt", options={"device_id": index})):
            entered[index].set()

    with hardware.card_lock(Device(name="d", target="cuda")):
        for index in entered:
            threading.Thread(target=enter, args=[index]).start()
        assert entered[1].wait(10)
        assert not entered[0].wait(0.3)
    assert entered[0].wait(10)


@pytest.mark.parametrize(
    "message",
    [
        "Available memory of 1024 is smaller than requested bytes of 4096",
        "Failed to allocate memory for requested buffer of size 1",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUBLAS failure 3: the resource allocation failed",
        "Error Code 2: OutOfMemory",
        "hipErrorOutOfMemory",
        "VK_ERROR_OUT_OF_DEVICE_MEMORY",
    ],
)
def test_the_vendors_words_for_a_full_card_are_known(message):
    assert OUT_OF_MEMORY.search(message)


@pytest.mark.parametrize(
    ("line", "files", "cores"),
    [
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_limit_counts_and_not_the_cpus_that_it_sees(
    tmp_path, monkeypatch, line, files, cores
):
    for name, text in {"own": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "allowed_cpus", lambda: range(64))
    assert machine.usable_cores() == cores
