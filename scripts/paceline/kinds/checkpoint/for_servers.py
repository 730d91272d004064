"""Give a checkpoint to a server: as it was saved, or converted by llama.cpp's own script."""

import os
import sys

from paceline.kinds.checkpoint import to_gguf
from paceline.plugins import Exported, Refusal, Request
from paceline.plugins.records import AS_SAVED
from paceline.plugins.serving.gguf import read_header
from paceline.support.commands import run_logged, tool_variables
from paceline.support.files import link_files


def export(request: Request) -> Exported:
    if request.source.has_random_weights:
        raise Refusal("a server needs real weights: remove `weights: random`")
    if request.spec.format == AS_SAVED:
        link_files(request.model, request.folder / "checkpoint")
        return Exported("checkpoint")
    assert request.programs
    file, stored = request.folder / "model.gguf", request.spec.precision.replace("fp32", "f32")
    path = f"{request.library}{os.pathsep}{request.programs}"
    run_logged(
        "llama.cpp's converter",
        *(sys.executable, "-B", "-P", to_gguf.__file__, request.model),
        *("--outtype", stored, "--outfile", file),
        variables=tool_variables() | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"},
        folder=request.folder,
    )
    return Exported(file.name, precision=read_header(file).precision)
