"""Ask the Vulkan loader which devices it has. The numbers are those of vulkan_core.h."""

from __future__ import annotations

import ctypes
import os
import sys
import uuid
from ctypes import c_char, c_ubyte, c_uint32, c_void_p
from typing import Any, ClassVar, NamedTuple

from paceline.plugins.records import SOFTWARE_DRIVER, Absent, Card, Refusal

LOADER = "libvulkan.1.dylib" if sys.platform == "darwin" else "libvulkan.so.1"
FIX = "install the card's Vulkan driver and the loader, and check vulkaninfo and VK_ICD_FILENAMES"
API_1_2 = 1 << 22 | 2 << 12
PROPERTIES, IDS, DRIVER = 1000059001, 1000071004, 1000196000
MOST_DEVICES = 64
OTHER, INTEGRATED, DISCRETE, VIRTUAL, CPU = range(5)
BEST_FIRST = (DISCRETE, INTEGRATED, VIRTUAL, OTHER, CPU)
SOFTWARE_MANIFESTS = "*lvp*,*swiftshader*"


class _Chained(ctypes.Structure):
    _fields_: ClassVar[Any] = (("type", c_uint32), ("next", c_void_p))


class _Application(_Chained):
    _fields_ = (("names", c_void_p * 3), ("engine_version", c_uint32), ("api", c_uint32))


class _Instance(_Chained):
    _fields_ = (("flags", c_uint32), ("application", c_void_p), ("layers", c_void_p * 4))


class _Properties(_Chained):
    _fields_ = (
        *((name, c_uint32) for name in ("api", "driver_version", "vendor", "model", "kind")),
        ("name", c_char * 256),
        ("limits", c_ubyte * 1024),
    )


class _Ids(_Chained):
    _fields_ = (("device", c_ubyte * 16), ("others", c_ubyte * 32))


class _Driver(_Chained):
    _fields_ = (
        ("id", c_uint32),
        ("name", c_char * 256),
        ("version", c_char * 256),
        ("conformance", c_ubyte * 4),
    )


class Device(NamedTuple):
    card: Card
    kind: int
    model: int


def devices() -> list[Device]:
    """List the cards before any software driver. `device_id` counts in this order."""
    try:
        loader = ctypes.CDLL(LOADER)
    except OSError:
        raise Absent(f"this machine has no Vulkan loader ({LOADER}): {FIX}") from None
    application, instance = _Application(api=API_1_2), c_void_p()
    asked = _Instance(type=1, application=ctypes.addressof(application))
    if status := loader.vkCreateInstance(ctypes.byref(asked), None, ctypes.byref(instance)):
        raise Absent(f"this machine has no Vulkan driver (vkCreateInstance gave {status}): {FIX}")
    try:
        count, handles = c_uint32(MOST_DEVICES), (c_void_p * MOST_DEVICES)()
        loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
        found = [_describe(loader, handle) for handle in handles[: count.value] if handle]
    finally:
        loader.vkDestroyInstance(instance, None)
    return sorted(found, key=lambda device: BEST_FIRST.index(device.kind))


def device(index: int) -> Device:
    if index >= len(found := devices()):
        raise Absent(f"this machine has no Vulkan device {index}: {FIX}")
    return found[index]


def only_card(index: int) -> Card:
    """Hide the other devices from this process, for a runtime that neither takes nor names one.

    It could else pass over a card that it dislikes, and run in software under that card's name.
    """
    chosen = device(index)
    if len(devices()) > 1:
        os.environ["VK_LOADER_DEVICE_ID_FILTER"] = hex(chosen.model)
        if chosen.kind != CPU:
            os.environ["VK_LOADER_DRIVERS_DISABLE"] = SOFTWARE_MANIFESTS
    left = [each.card for each in devices()]
    others = [c for c in left if (c["name"], c["driver"]) != _make_of(chosen.card)]
    if others or left[:1] != [chosen.card]:
        raise Refusal(
            f"the runtime might take another device than {chosen.card['name']}, and would not say "
            "so: in the device's `setup`, leave it only one, with VK_ICD_FILENAMES or "
            "MESA_VK_DEVICE_SELECT"
        )
    return chosen.card


def _make_of(card: Card) -> tuple[str, str]:
    return card["name"], card["driver"]


def _describe(loader: ctypes.CDLL, handle: int) -> Device:
    driver = _Driver(type=DRIVER)
    ids = _Ids(type=IDS, next=ctypes.addressof(driver))
    own = _Properties(type=PROPERTIES, next=ctypes.addressof(ids))
    loader.vkGetPhysicalDeviceProperties2(c_void_p(handle), ctypes.byref(own))
    described = f"{driver.name.decode()} {driver.version.decode()}".strip()
    card = Card(
        name=own.name.decode(),
        id=f"GPU-{uuid.UUID(bytes=bytes(ids.device))}",
        driver=f"{described}, {SOFTWARE_DRIVER}" if own.kind == CPU else described,
    )
    return Device(card, own.kind, own.model)
