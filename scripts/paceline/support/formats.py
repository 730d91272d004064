"""Say what a file is that has another format's name."""

from __future__ import annotations

import re
from pathlib import Path

# Each pattern matches the first bytes of a file.
FORMATS = {
    rb"\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    rb"GGUF": "a GGUF file; give it the ending .gguf",
    rb"PK\x03\x04": "a zip archive, as PyTorch, Keras and NumPy save; export the model from it",
    rb"\x80[\x02-\x05]": "a Python pickle; export the model from it",
    rb'.{4}\0{4}\{"': "a safetensors file, which has weights and no graph; name its folder",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb".{4}ORTM": "in ONNX Runtime's .ort format; name the .onnx file that it was made from",
    rb"\x89HDF": "an HDF5 file, as Keras saves",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": "compressed with gzip; unpack it",
    rb"(?i)\s*<(!doctype html|html)": "a web page; download the file itself",
    rb"\s*<": "XML, as OpenVINO's models are",
    rb"[\t\r\n -~]+\Z": "text",
}
FIRST_BYTES = 256


def what_it_is(path: Path) -> str:
    """Give a clause such as "it is a Python pickle", or "" if the format is not known."""
    with path.open("rb") as file:
        start = file.read(FIRST_BYTES)
    return next(
        (f"it is {name}" for mark, name in FORMATS.items() if re.match(mark, start, re.S)), ""
    )
