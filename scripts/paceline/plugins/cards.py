"""Ask the vendors' drivers about a card. They number cards as the runtimes do."""

from __future__ import annotations

import ctypes
import functools
import os
import uuid
from pathlib import Path

from paceline.plugins.records import Absent, Card

GPU_HARDWARE = ("cuda", "migraphx")
NVML_VALUE_NOT_AVAILABLE = 2**64 - 1
MOST_PROCESSES = 256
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
    """Ask for a `cuda` or `migraphx` card. ROCm builds of torch call their cards `cuda` too."""
    if hardware == "migraphx" or (either_vendor and Path("/dev/kfd").exists()):
        return amd_card(index)
    return nvidia_card(index)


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


def nvidia_memory(card: Card) -> int | None:
    """None in a container too, where NVML lists the host's process numbers."""
    nvml, handle = _nvml_handle(card)
    if not nvml:
        return None
    count, processes = ctypes.c_uint(MOST_PROCESSES), (_NvmlProcess * MOST_PROCESSES)()
    if nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, ctypes.byref(count), processes):
        return None
    own = (p.used_bytes for p in processes[: count.value] if p.pid == os.getpid())
    return next((used for used in own if used != NVML_VALUE_NOT_AVAILABLE), None)


def amd_memory() -> int | None:
    counters = Path(f"/sys/class/kfd/kfd/proc/{os.getpid()}").glob("vram_*")
    return sum(int(path.read_text()) for path in counters) or None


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
