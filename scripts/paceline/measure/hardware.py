"""What hardware a device has on this machine."""

import functools
from collections.abc import Iterator
from pathlib import Path

from paceline.measure.machine import cpu_features, cpu_name, hardware_id, read_setting
from paceline.plan.devices import Device
from paceline.plan.digests import digest
from paceline.plugins import cards
from paceline.plugins.loading import Plugins, built_in
from paceline.plugins.records import Absent

PCI = Path("/sys/bus/pci/devices")
# These PCI classes are display controllers, co-processors and processing accelerators.
ACCELERATOR_CLASSES = ("0x03", "0x0b40", "0x12")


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
            if target.build or not is_cpu:
                build = target.build or f"{runtime.name} built for this card"
                notes.append(f"the branch needs {build}")
            lacking, note = runtime.limits_here(cpu_features())
            precisions = ", ".join(p for p in target.precisions if p not in lacking)
            yield [runtime.name, name, "yes", precisions, "; ".join(filter(None, [*notes, note]))]


@functools.cache
def _with_card(hardware: str, index: int) -> str:
    if hardware in cards.GPU_HARDWARE:
        try:
            card = cards.card_of(hardware, index, either_vendor=True)
            return digest([hardware_id(), card["name"], card["driver"]])
        except Absent:
            pass  # The worker reports it. Its runtime may also bring its own driver library.
    slots = (
        s
        for s in PCI.glob("*")
        if (read_setting(s / "class") or "").startswith(ACCELERATOR_CLASSES)
    )
    models = {f"{read_setting(slot / 'vendor')}:{read_setting(slot / 'device')}" for slot in slots}
    return digest([hardware_id(), sorted(models)])
