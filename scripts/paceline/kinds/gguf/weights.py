"""The parts of a GGUF file that the checked inputs may not reach."""

import hashlib
import sys
from typing import Any

import numpy as np

from paceline.analysis.weights import Weight
from paceline.plugins import Request
from paceline.plugins.records import NEXT_TOKENS
from paceline.plugins.serving.gguf import read_header
from paceline.support.arrays import load_arrays

# A random projection to this width keeps a matrix's relative error, in far less memory.
SKETCH = 32
SAMPLED_ROWS = 64
# These change what a text is turned into, or where an answer ends, and no logit shows that.
UNCHECKED_KEYS = "tokenizer."


def weights_of(request: Request) -> list[Weight]:
    sys.path.insert(0, str(request.library))
    from gguf import GGUFReader, quants

    fed = [load_arrays(path) for paths in request.checked.values() for path in paths]
    tokens = np.concatenate([each[n].ravel() for each in fed for n in ("input_ids", NEXT_TOKENS)])
    metadata = read_header(request.model).metadata
    found = [_of_key(k, value) for k, value in metadata.items() if k.startswith(UNCHECKED_KEYS)]
    for tensor in GGUFReader(request.model).tensors:
        name, stored, kind = tensor.name, tensor.data, tensor.tensor_type
        if "token_embd" in name and stored.ndim == 2:
            values = quants.dequantize(stored, kind)
            found.append(Weight(name, values, np.isin(np.arange(len(values)), tokens)))
        elif "_exps" in name and stored.ndim == 3:
            # Nothing says which experts the inputs were routed to.
            values = np.stack([_sketch(quants.dequantize(expert, kind)) for expert in stored])
            found.append(Weight(name, values, np.zeros(len(values), bool)))
        elif stored.ndim == 2:
            # These rows show how far rounding has moved the file as a whole.
            values = quants.dequantize(stored[:SAMPLED_ROWS], kind)
            found.append(Weight(name, values, np.ones(len(values), bool)))
    return found


def _sketch(matrix: np.ndarray) -> np.ndarray:
    random = np.random.default_rng(0)
    left, right = (random.standard_normal((size, SKETCH), np.float32) for size in matrix.shape)
    return (left.T @ matrix @ right).ravel()


def _of_key(name: str, value: Any) -> Weight:
    digest = np.frombuffer(hashlib.sha512(repr(value).encode()).digest(), np.int8)
    return Weight(name, digest[None].astype(np.float32), np.zeros(1, bool))
