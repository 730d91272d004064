"""Read the header of a GGUF file. The `gguf` package takes seconds for that."""

from __future__ import annotations

import math
import mmap
import struct
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from paceline.plugins.records import Refusal
from paceline.support.formats import what_it_is

STRING, ARRAY = 8, 9
SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd"))
# These are the values of `general.file_type`, as `llama-quantize --help` lists them.
FILE_TYPES = {
    0: "fp32",
    1: "f16",
    32: "bf16",
    7: "q8_0",
    18: "q6_k",
    8: "q5_0",
    9: "q5_1",
    16: "q5_k_s",
    17: "q5_k_m",
    2: "q4_0",
    3: "q4_1",
    14: "q4_k_s",
    15: "q4_k_m",
    25: "iq4_nl",
    30: "iq4_xs",
    38: "mxfp4_moe",
    11: "q3_k_s",
    12: "q3_k_m",
    13: "q3_k_l",
    22: "iq3_xs",
    23: "iq3_xxs",
    26: "iq3_s",
    27: "iq3_m",
    10: "q2_k",
    21: "q2_k_s",
    19: "iq2_xxs",
    20: "iq2_xs",
    28: "iq2_s",
    29: "iq2_m",
    37: "tq2_0",
    24: "iq1_s",
    31: "iq1_m",
    36: "tq1_0",
    40: "q1_0",
}
# That key is optional. These types of tensor are each a file type too.
TENSOR_TYPES = {0: "fp32", 1: "f16", 30: "bf16", 8: "q8_0", 2: "q4_0", 3: "q4_1"}


class Header(NamedTuple):
    # Its texts are bytes.
    metadata: dict[str, Any]
    # This counts the values in each type of tensor.
    sizes: Counter[int]

    @property
    def precision(self) -> str:
        usual = max(self.sizes, key=self.sizes.__getitem__, default=-1)
        declared = self.metadata.get("general.file_type")
        found = TENSOR_TYPES.get(usual) if declared is None else FILE_TYPES.get(declared)
        if not found:
            raise Refusal(f"the GGUF file has an unknown `general.file_type`: {declared}")
        return found


def read_header(path: str | Path) -> Header:
    with open(path, "rb") as file:
        if (start := file.read(8)) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
            cause = "" if start.startswith(b"GGUF") else what_it_is(Path(path))
            raise Refusal(f"{path} is not a GGUF file of version 2 or 3: {cause}".rstrip(": "))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            content.seek(8)
            try:
                return _header(content)
            except (struct.error, KeyError, ValueError, OverflowError, RecursionError):
                raise Refusal(f"{path} is cut short, or its header is damaged") from None


def _header(content: mmap.mmap) -> Header:
    def number(code: str) -> Any:
        return struct.unpack(f"<{code}", content.read(struct.calcsize(code)))[0]

    def value(kind: int) -> Any:
        if kind == STRING:
            return content.read(number("Q"))
        if kind == ARRAY:
            inner = number("I")
            return [value(inner) for _ in range(number("Q"))]
        return number(SCALARS[kind])

    tensors, keys = number("Q"), number("Q")
    header = Header({value(STRING).decode(): value(number("I")) for _ in range(keys)}, Counter())
    for _ in range(tensors):
        value(STRING)
        size = math.prod(number("Q") for _ in range(number("I")))
        header.sizes[number("I")] += size
        number("Q")
    return header
