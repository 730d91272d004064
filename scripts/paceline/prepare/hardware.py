"""What hardware a device has on this machine."""

import contextlib
import functools
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from paceline.config.devices import Device
from paceline.plan.digests import digest
from paceline.plugins import cards
from paceline.plugins.loading import Plugins, built_in
from paceline.plugins.records import Absent, Card

PCI = Path("/sys/bus/pci/devices")
# These PCI classes are display controllers, co-processors and processing accelerators.
ACCELERATOR_CLASSES = ("0x03", "0x0b40", "0x12")
CPU_KEYS = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
FEATURE_KEYS = ("flags", "Features")
# Runtimes pick kernels by these instruction sets. Other flags vary with microcode and hosts.
KERNEL_FEATURES = (
    "sse",
    "ssse",
    "avx",
    "amx",
    "fma",
    "f16c",
    "asimd",
    "sve",
    "sme",
    "bf16",
    "i8mm",
)


def hardware_of(device: Device) -> str:
    """Return an id shared by machines where the device compiles and times the same."""
    if device.hardware == "cpu":
        return hardware_id()
    return _with_card(device.hardware, device.card_index)


def describe_devices(plugins: Plugins | None = None) -> Iterator[list[str]]:
    """Give a row for each runtime and target: whether it runs here, at what precisions, on what."""
    for runtime in (plugins or built_in()).runtimes.values():
        for name, target in runtime.targets.items():
            is_cpu = (target.hardware or name) == "cpu"
            try:
                notes = [cpu_name() if is_cpu else runtime.find_card(name)]
            except Absent as absent:
                yield [runtime.name, name, "no", "", str(absent)]
                continue
            if not (target.default_build or target.has_run) and (target.build or not is_cpu):
                build = target.build or f"{runtime.name} built for this card"
                notes.append(f"the branch needs {build}")
            lacking, note = runtime.limits_here(cpu_features())
            precisions = ", ".join(p for p in target.precisions if p not in lacking)
            yield [runtime.name, name, "yes", precisions, "; ".join(filter(None, [*notes, note]))]


def card_lock(device: Device | None) -> contextlib.AbstractContextManager[object]:
    """Keep all other jobs on this machine off the device's card, those of other runs too."""
    from filelock import FileLock

    if not device or device.hardware == "cpu":
        return contextlib.nullcontext()
    card = _card(device.hardware, device.card_index)
    visible = sorted((n, v) for n, v in os.environ.items() if n.endswith("_VISIBLE_DEVICES"))
    key = digest(card["id"] if card else [device.hardware, device.card_index, visible])
    return FileLock(Path(tempfile.gettempdir(), f"paceline-card-{key}.lock"), mode=0o666)


@functools.cache
def _card(hardware: str, index: int) -> Card | None:
    """The worker reports an absent one. Its runtime may also bring its own driver library."""
    with contextlib.suppress(Absent):
        if hardware in cards.GPU_HARDWARE:
            return cards.card_of(hardware, index, either_vendor=True)
    return None


@functools.cache
def _with_card(hardware: str, index: int) -> str:
    if card := _card(hardware, index):
        return digest([hardware_id(), card["name"], card["driver"]])
    slots = (
        s
        for s in PCI.glob("*")
        if (read_setting(s / "class") or "").startswith(ACCELERATOR_CLASSES)
    )
    models = {f"{read_setting(slot / 'vendor')}:{read_setting(slot / 'device')}" for slot in slots}
    return digest([hardware_id(), sorted(models)])


def read_setting(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


@functools.cache
def _cpu_info() -> dict[str, str]:
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return {"model name": subprocess.check_output(command, text=True).strip()}
    first_cpu = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    fields = (line.partition(":") for line in first_cpu.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def cpu_name() -> str:
    return _cpu_info().get("model name", platform.machine())


def cpu_features() -> list[str]:
    flags = " ".join(_cpu_info().get(key, "") for key in FEATURE_KEYS).split()
    return sorted(flag for flag in flags if flag.startswith(KERNEL_FEATURES))


@functools.cache
def hardware_id() -> str:
    """Return an id shared by machines on which a runtime picks the same CPU kernels."""
    return digest([platform.machine(), [_cpu_info().get(key) for key in CPU_KEYS], cpu_features()])
