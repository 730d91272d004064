"""Ask the vendors' drivers about a card. They number cards as the runtimes do."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import uuid
from collections.abc import Collection
from pathlib import Path

from paceline.plugins import vulkan
from paceline.plugins.records import Absent, Card

GPU_HARDWARE = ("cuda", "migraphx", "vulkan")
NVML_VALUE_NOT_AVAILABLE = 2**64 - 1
MOST_PROCESSES = 256
PROCESSES, KFD = Path("/proc"), Path("/sys/class/kfd/kfd/proc")
# The kernel's drm-usage-stats names these keys of a card's open file. `memory` is amdgpu's old one.
DRM_MEMORY = re.compile(
    r"^drm-(?:total|memory)-(?!cycles)(\w+):\s*(\d+) ?(KiB|MiB)?$", re.MULTILINE
)
DRM_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}
CAPABILITY_ATTRIBUTES = (75, 76)  # major and minor, in cuda.h
# The first compute capability with each kind of arithmetic.
CAPABILITIES = {"fp16": (5, 3), "int8": (6, 1), "tf32": (8, 0), "bf16": (8, 0)}


class _NvmlProcess(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("used_bytes", ctypes.c_ulonglong),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    )


def card_of(hardware: str, index: int, either_vendor: bool = False) -> Card:
    """Ask for a card of one of GPU_HARDWARE. ROCm builds of torch call their cards `cuda` too."""
    if hardware == "vulkan":
        return vulkan.device(index).card
    if hardware == "migraphx":
        return amd_card(index)
    try:
        return nvidia_card(index)
    except Absent:
        # Graphics built into an AMD CPU give this file too, so NVIDIA's driver is asked first.
        if either_vendor and Path("/dev/kfd").exists():
            return amd_card(index)
        raise


def describe(hardware: str, either_vendor: bool = False) -> str:
    if hardware not in GPU_HARDWARE:
        return "its plug-in does not look for the card"
    card = card_of(hardware, 0, either_vendor)
    return f"{card['name']}, driver {card['driver']}"


def nvidia_card(index: int) -> Card:
    fix = "install the NVIDIA driver, and check nvidia-smi and CUDA_VISIBLE_DEVICES"
    name, identifier = _ask(_library("libcuda.so.1", "NVIDIA", fix), "cu", index, "NVIDIA", fix)
    version = ctypes.create_string_buffer(96)
    if nvml := _nvml():
        nvml.nvmlSystemGetDriverVersion(version, len(version))
    return Card(name=name, id=f"GPU-{uuid.UUID(bytes=identifier)}", driver=version.value.decode())


def nvidia_capability(index: int) -> tuple[int, ...] | None:
    """None where the driver does not say."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    handle, numbers = ctypes.c_int(), (ctypes.c_int(), ctypes.c_int())
    statuses = [driver.cuInit(0), driver.cuDeviceGet(ctypes.byref(handle), index)]
    for number, attribute in zip(numbers, CAPABILITY_ATTRIBUTES):
        statuses.append(driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, handle))
    return None if any(statuses) else tuple(number.value for number in numbers)


def require_nvidia_precision(index: int, precision: str) -> None:
    """Runtimes report the precision that was asked for, even on a card that lacks it."""
    needed, found = CAPABILITIES.get(precision), nvidia_capability(index)
    if needed and found and found < needed:
        has, needs = (".".join(map(str, numbers)) for numbers in (found, needed))
        raise Absent(
            f"this card has no {precision} arithmetic (compute capability {has}, not {needs}): "
            "use `precision: fp32`"
        )


def amd_card(index: int) -> Card:
    fix = "install ROCm, put its lib folder on LD_LIBRARY_PATH, and check HIP_VISIBLE_DEVICES"
    hip = _library("libamdhip64.so", "AMD", fix)
    name, identifier = _ask(hip, "hip", index, "AMD", fix)
    version = ctypes.c_int()
    hip.hipDriverGetVersion(ctypes.byref(version))
    # HIP fills the 16 bytes with the id's hexadecimal digits.
    digits = identifier.decode(errors="backslashreplace")
    return Card(name=name, id=f"GPU-{digits}", driver=f"HIP {version.value}")


def memory_on(card: Card, pids: Collection[int]) -> int | None:
    """Give the bytes that these processes hold on the card, or None if no driver tells."""
    return _nvml_memory(card, pids) or _kfd_memory(pids) or _drm_memory(pids) or None


def _nvml_memory(card: Card, pids: Collection[int]) -> int:
    """It finds nothing in a container, where NVML lists the host's process numbers."""
    nvml, handle = _nvml_handle(card)
    held: dict[int, int] = {}
    # A process that uses Vulkan is among the second kind.
    for kind in ("Compute", "Graphics") if nvml else ():
        count, listed = ctypes.c_uint(MOST_PROCESSES), (_NvmlProcess * MOST_PROCESSES)()
        ask = getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses_v3")
        if not ask(handle, ctypes.byref(count), listed):
            held.update((p.pid, p.used_bytes) for p in listed[: count.value] if p.pid in pids)
    return sum(used for used in held.values() if used != NVML_VALUE_NOT_AVAILABLE)


def _kfd_memory(pids: Collection[int]) -> int:
    return sum(int(path.read_text()) for pid in pids for path in KFD.glob(f"{pid}/vram_*"))


def _drm_memory(pids: Collection[int]) -> int:
    """Several open files may be one client of the driver, whose memory counts once."""
    held = {}
    for path in (path for pid in pids for path in PROCESSES.glob(f"{pid}/fdinfo/*")):
        with contextlib.suppress(OSError):
            text = path.read_text()
            client = tuple(re.findall(r"^drm-(?:pdev|client-id):.*", text, re.MULTILINE))
            for region, size, unit in DRM_MEMORY.findall(text):
                held[client, region] = int(size) * DRM_UNITS[unit]
    return sum(held.values())


def _library(name: str, vendor: str, fix: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError:
        raise Absent(f"this machine has no {vendor} GPU driver ({name}): {fix}") from None


def _ask(driver: ctypes.CDLL, prefix: str, index: int, vendor: str, fix: str) -> tuple[str, bytes]:
    """A card's name and id. HIP mirrors CUDA's driver calls, under its own prefix."""

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, prefix + function)(*arguments):
            raise Absent(
                f"this machine has no usable {vendor} GPU {index} "
                f"({prefix}{function} gave {status}): {fix}"
            )

    handle = ctypes.c_int()
    name, identifier = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    call("Init", 0)
    call("DeviceGet", ctypes.byref(handle), index)
    call("DeviceGetName", name, len(name), handle)
    call("DeviceGetUuid", identifier, handle)
    return name.value.decode(), identifier.raw


@functools.cache
def _nvml() -> ctypes.CDLL | None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if nvml.nvmlInit_v2() else nvml


def _nvml_handle(card: Card) -> tuple[ctypes.CDLL | None, ctypes.c_void_p]:
    """By id, because NVML takes no notice of CUDA_VISIBLE_DEVICES."""
    nvml, handle = _nvml(), ctypes.c_void_p()
    if nvml and nvml.nvmlDeviceGetHandleByUUID(card["id"].encode(), ctypes.byref(handle)):
        return None, handle
    return nvml, handle
