"""A built-in kind's export, run in this process as a branch's environment would run it."""

import json
import pickle
import tempfile
from pathlib import Path

from paceline.plugins.loading import built_in
from paceline.plugins.requests import Export, KindCode, Request, Source
from paceline.support.arrays import save_arrays
from paceline.worker import kinds


def export(kind, folder, baseline, venv=None, **spec):
    """Give the reply's fields, and put the files that it wrote in the folder."""
    out, theirs = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
    if baseline:
        save_arrays(theirs / "inputs.npz", baseline)
    code = KindCode(kind, "", built_in().source_of[built_in().kinds[kind]])
    request = Request(
        out, Source(""), Export(kind=code, **spec), out, baseline and theirs, venv=venv
    )
    (out / "request").write_bytes(pickle.dumps(request))
    kinds.main("", "export", out / "request", out / "reply")
    for made in (*out.glob("example/*.npz"), *out.glob("model.onnx")):
        made.replace(folder / made.name)
    reply = json.loads((out / "reply").read_bytes())
    return reply.get("result", {}) | {"error": reply.get("error", "")}
