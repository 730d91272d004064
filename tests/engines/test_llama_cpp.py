"""Real builds of llama.cpp from conda-forge, on a real model."""

import os
import shutil

import huggingface_hub
import pytest
import yaml

from tests import plants
from tests.projects import ROOT, Folder

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("llama.cpp")]
EXAMPLE = yaml.safe_load((ROOT / "config/examples/llama-cpp.yaml").read_text())
SHAPE = {"batch": 1, "sequence": 16, "new_tokens": 4}
TIMING = {"budget_s": 2, "threshold": 0.5, "soak_s": 0.1}
NO_STARTS = dict.fromkeys(["load_time", "first_call", "peak_memory"], False)
# It stands for llama.cpp's own project, whose source would take too long to build.
PROJECT = """cmake_minimum_required(VERSION 3.10)
project(stand_in NONE)
file(MAKE_DIRECTORY ${{CMAKE_BINARY_DIR}}/bin)
foreach(name llama-server llama-quantize)
  add_custom_target(${{name}} COMMAND cp ${{CMAKE_SOURCE_DIR}}/{script} bin/${{name}})
endforeach()
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory, cache):
    """The example, with a short prompt and a short text for its loss."""
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not on the PATH")
    [model] = EXAMPLE["models"]
    try:
        huggingface_hub.hf_hub_download(model["id"], "config.json")
    except huggingface_hub.errors.HfHubHTTPError as error:
        pytest.skip(f"the model is not available: {error}")
    folder = Folder(tmp_path_factory.mktemp("llama") / "my project", cache)
    sections = {key: EXAMPLE[key] for key in ("branches", "devices")}
    sections |= {"gates": NO_STARTS, "quality": {"max_length": 24}}
    folder.configure([model | {"shapes": [SHAPE]}], TIMING, **sections).run()
    return folder


@pytest.fixture
def quantised(ran, folder):
    row = ran.table("summary", "branch", "phase")["new", "decode"]
    (folder.path / "q8.gguf").symlink_to((ran.path / row["compiled_path"]).resolve())
    return folder.path / "q8.gguf"


def test_two_builds_are_verified_and_compared(ran):
    rows = ran.table("summary", "branch", "phase")
    assert {key: row["runtime_version"] for key, row in rows.items()} == {
        (branch, phase): version
        for branch, version in (("old", "6191"), ("new", "9222"))
        for phase in ("prefill", "decode")
    }
    for row in rows.values():
        assert (row["status"], row["precision"], row["threads"]) == ("ok", "q8_0", "2")
        assert 1e-5 < float(row["kl_divergence"]) < 0.02
        assert float(row["loss"]) == pytest.approx(float(row["reference_loss"]), rel=0.02)
        assert 130 < float(row["size_mb"]) < float(row["peak_memory_mb"])
    assert len(ran.table("comparison")) == 2
    assert {"ttft", "tpot"} <= {row["metric"] for row in ran.table("metrics")}
    assert "llama.cpp=6191=cpu" in ran.read("paceline.lock")


@pytest.mark.outside_ci
def test_a_damaged_tensor_is_inaccurate(quantised, folder):
    content = bytearray(quantised.read_bytes())
    # This is most of one matrix in the middle of the layers.
    start = len(content) // 2
    content[start : start + 600_000] = bytes(600_000)
    (folder.path / "damaged.gguf").write_bytes(content)
    sizes = ("--shape", "sequence=16", "--threads", "2", "--budget", "1")
    done = folder.paceline("compare", "q8.gguf", "damaged.gguf", *sizes, status=1)
    assert "inaccurate: " in done.out
    assert "KL divergence" in done.out


@pytest.mark.outside_ci
def test_a_build_an_installation_and_the_openai_api_give_the_same_answers(quantised, ran, folder):
    [server] = (path for path in ran.cache.glob("programs/*9222*/prefix/bin/llama-server"))
    (source := folder.path / "source").mkdir()
    (source / "run").write_text(f'#!/bin/sh\nexec "{server.parent}/$(basename "$0")" "$@"\n')
    (source / "run").chmod(0o755)
    (source / "CMakeLists.txt").write_text(PROJECT.format(script="run"))
    plants.commit(source)
    command = "llama-server --model {model} --host {host} --port {port} --threads {threads}"
    devices = [
        {"name": "own", "runtime": "llamacpp", "threads": 2},
        {"name": "api", "runtime": "openai", "threads": 2, "options": {"command": command}},
    ]
    branches = [
        {"name": "installed", "setup": [f'export PATH="{server.parent}{os.pathsep}$PATH"']},
        {"name": "built", "git": {"url": str(source), "ref": "main"}},
    ]
    model = {"id": quantised.name, "shapes": [SHAPE], "scenarios": ["decode"]}
    sections = {"gates": NO_STARTS, "quality": {"max_length": 8}}
    folder.configure([model], TIMING, branches=branches, devices=devices, **sections).run()
    rows = folder.table("summary")
    assert [(row["status"], row["token_agreement"]) for row in rows] == [("ok", "1")] * 4
    assert max(float(row["kl_divergence"]) for row in rows) < 1e-3
    assert any((folder.path / "results/jobs/build").glob("*/dist/bin/llama-server"))
