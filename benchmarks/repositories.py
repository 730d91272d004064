"""`paceline ci` on throwaway repositories that have the habits of real ones."""

import argparse
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import uv
from huggingface_hub import hf_hub_download

from benchmarks import pipeline, rig, upstream
from paceline.support.paths import ENVS
from tests import plants
from tests.repositories import CONFIG, Repository

MINILM = "Xenova/all-MiniLM-L6-v2"
EMBEDDER = """\
import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

{locate}


def pool(states, mask):
    summed = (states * mask[..., None]).sum(1)
    return summed / np.linalg.norm(summed, axis=1, keepdims=True)


def encode(tokenizer, texts):
    rows = tokenizer.encode_batch(texts)
    return np.array([r.ids for r in rows]), np.array([r.attention_mask for r in rows])


def build():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(locate("onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(locate("tokenizer.json"))
    tokenizer.enable_padding()

    def embed(texts):
        ids, mask = encode(tokenizer, texts)
        feeds = dict(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
        return pool(session.run(None, feeds)[0], mask)

    return embed, [["A cat sat.", "The committee met on Monday to discuss the budget."]]
"""
FROM_PACKAGE = """\
from importlib.resources import files
locate = lambda name: str(files("embedder") / "models" / name)"""
FROM_HUB = f"""\
from huggingface_hub import hf_hub_download
locate = lambda name: hf_hub_download("{MINILM}", name)"""
PROJECT = """\
[project]
name = "embedder"
version = "1"
requires-python = ">=3.11,<4"
dependencies = ["click", "numpy", "onnxruntime", "tokenizers<0.24"]
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
POETRY = """\
[tool.poetry]
name = "embedder"
version = "1"
[tool.poetry.dependencies]
python = ">=3.11,<3.14"
huggingface-hub = ">=0.20"
numpy = ">=1.21"
onnxruntime = ">=1.21"
tokenizers = ">=0.15,<0.24"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
FACTORY = 'models: [{factory: "embedder.bench:build"}]\n'
# Each commits its base, and then yields the project after each change, with what that change is.
Changes = Iterator[tuple[Repository, str]]


def subfolder_with_uv(at: Callable[[str], Repository]) -> Changes:
    at("").commit({"rust/Cargo.toml": ""})
    project, code = at("python"), EMBEDDER.format(locate=FROM_PACKAGE)
    for name in ("onnx/model.onnx", "tokenizer.json"):
        (path := project.path / "src/embedder/models" / name).parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copyfile(hf_hub_download(MINILM, name), path)
    (project.path / "pyproject.toml").write_text(PROJECT)
    project.uv("lock", "--upgrade-package", "click==8.1.7")
    project.commit({CONFIG: FACTORY, "src/embedder/__init__.py": "", "src/embedder/bench.py": code})
    project.uv("lock", "--upgrade-package", "click==8.1.8")
    project.commit()
    yield project, "harmless: a bot updates click"
    padded = code.replace("enable_padding()", "enable_padding(pad_to_multiple_of=16)")
    project.commit({"src/embedder/bench.py": padded})
    yield project, "harmful: texts are padded to a multiple of 16"


def flat_with_poetry(at: Callable[[str], Repository]) -> Changes:
    project, code = at(""), EMBEDDER.format(locate=FROM_HUB)
    (project.path / "pyproject.toml").write_text(POETRY)
    tool = (uv.find_uv_bin(), "tool", "run", "--with-requirements", ENVS / "poetry.txt")
    project.call(*tool, "poetry", "lock", POETRY_VIRTUALENVS_CREATE="false")
    project.commit({CONFIG: FACTORY, "embedder/__init__.py": "", "embedder/bench.py": code})
    pooling = "(states * mask[..., None]).sum(1)"
    for new, what in {
        "np.einsum('bsd,bs->bd', states, mask)": "harmless: the pooling is written with einsum",
        "states.sum(1)": "harmful: the pooling forgets the mask",
    }.items():
        project.commit({"embedder/bench.py": code.replace(pooling, new)})
        yield project, what


def zoo_with_lfs(at: Callable[[str], Repository]) -> Changes:
    top, project = at(""), at("benchmark")
    top.commit({".gitattributes": "*.onnx filter=lfs diff=lfs merge=lfs -text\n"})
    top.git("lfs", "install", "--local")
    (top.path / "models").mkdir()
    shutil.move(upstream.lrn_in_resnet(), top.path / "models/resnet.onnx")
    config = "models: [{id: ../models/resnet.onnx, shapes: [{batch: 1}]}]\n"
    project.commit({CONFIG: config, "requirements.txt": "onnxruntime==1.20.1\npyyaml==6.0.1\n"})
    for runtime, what in {
        "1.20.1": "harmless: a bot updates PyYAML",
        "1.21.0": "harmful: a bot updates ONNX Runtime",
    }.items():
        project.commit({"requirements.txt": f"onnxruntime=={runtime}\npyyaml==6.0.2\n"})
        yield project, what


def small(at: Callable[[str], Repository]) -> Changes:
    """Each check has a new clone, and only the cache of those before it."""
    project = at("origin")
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), project.path / "minilm.onnx")
    config = "models: [{id: minilm.onnx, shapes: [{batch: 1, sequence: 32}]}]\n"
    project.commit({CONFIG: config, "requirements.txt": "onnxruntime==1.23.2\n"})
    for run in range(6):
        project.commit({"service.py": f"RETRIES = {run}\n"})
        plants.git(project.path.parent, "clone", "origin", f"job-{run}")
        yield at(f"job-{run}"), f"harmless, with a {'warm' if run else 'cold'} cache"


def main() -> None:
    kinds = {k.__name__: k for k in (subfolder_with_uv, flat_with_poetry, zoo_with_lfs, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    kind = parser.parse_args().kind
    rig.enter_work_folder()
    top, cache = pipeline.fresh(kind).absolute(), Path("repositories-cache").absolute()
    for project, what in kinds[kind](lambda folder: Repository(top / folder, cache)):
        began = time.monotonic()
        status = project.ci(status=None).status
        print(f"# {what}: status {status} in {time.monotonic() - began:.0f} s")
        print(project.read("results/summary.md"), project.git("status", "--porcelain"), flush=True)


if __name__ == "__main__":
    main()
