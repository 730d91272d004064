"""What hardware a device has on this machine."""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

from paceline.measure.machine import cpu_features, cpu_name, hardware_id, read_setting
from paceline.plan.devices import Device
from paceline.plan.digests import digest
from paceline.worker import cards
from paceline.worker.protocol import Absent, Card
from paceline.worker.settings import BUILDS, PRECISIONS

PCI = Path("/sys/bus/pci/devices")
# Display controllers, co-processors and processing accelerators.
ACCELERATOR_CLASSES = ("0x03", "0x0b40", "0x12")
# The CPU features of which OpenVINO needs one. torch computes either precision without them.
OPENVINO_FEATURES = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


def hardware_of(device: Device) -> str:
    """Equal for machines on which the device's compiled artifact and timings are the same."""
    if device.hardware == "cpu":
        return hardware_id()
    return _with_card(device.hardware, device.options.device_id)


def describe_devices() -> Iterator[list[str]]:
    """A row for each runtime and target: whether it can run here, at what precisions, on what."""
    for (runtime, target), precisions in PRECISIONS.items():
        try:
            notes = [_find(runtime, target)]
        except Absent as absent:
            yield [runtime, target, "no", "", str(absent)]
            continue
        if target != "cpu":
            build = BUILDS.get((runtime, target), f"{runtime} built for this card")
            notes.append(f"the branch needs {build}")
        lacking = [p for p, needs in OPENVINO_FEATURES.items() if not needs & set(cpu_features())]
        if runtime == "openvino" and lacking:
            precisions = tuple(p for p in precisions if p not in lacking)
            notes.append(f"it has no {' or '.join(lacking)} instructions")
        if runtime == "torch" and not (shutil.which("g++") or shutil.which("clang++")):
            notes.append("`mode: inductor` needs a C++ compiler")
        yield [runtime, target, "yes", ", ".join(precisions), "; ".join(notes)]


def _find(runtime: str, target: str) -> str:
    if target == "cpu":
        return cpu_name()
    if target == "xpu":
        if not any(Path("/dev").glob("xpu*")):
            raise Absent("this machine has no /dev/xpu*: install the Kunlunxin driver")
        return "Kunlunxin XPU"
    card = _card(target, 0, either_vendor=runtime == "torch")
    return f"{card['name']}, driver {card['driver']}"


def _card(target: str, index: int, either_vendor: bool) -> Card:
    """ROCm builds of torch call their cards `cuda`."""
    if target == "migraphx" or (either_vendor and Path("/dev/kfd").exists()):
        return cards.amd_card(index)
    return cards.nvidia_card(index)


@functools.cache
def _with_card(hardware: str, index: int) -> str:
    if hardware in ("cuda", "migraphx"):
        try:
            card = _card(hardware, index, either_vendor=True)
            return digest([hardware_id(), card["name"], card["driver"]])
        except Absent:
            pass  # The worker says so. Its runtime may also bring a driver library of its own.
    slots = (
        s
        for s in PCI.glob("*")
        if (read_setting(s / "class") or "").startswith(ACCELERATOR_CLASSES)
    )
    models = {f"{read_setting(slot / 'vendor')}:{read_setting(slot / 'device')}" for slot in slots}
    return digest([hardware_id(), sorted(models)])
