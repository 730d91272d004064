"""A tiny package that changes how ONNX Runtime behaves, as a folder or a git repository."""

import shlex
import shutil
import subprocess
from pathlib import Path

# A backend in the tree, so that a build needs no download.
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    source = pathlib.Path("plant.py").read_text()
    compile(source, "plant.py", "exec")
    name = "plant-1-py3-none-any.whl"
    with zipfile.ZipFile(f"{{folder}}/{{name}}", "w") as wheel:
        wheel.writestr("plant.py", source)
        wheel.writestr("plant.pth", "import plant")
        wheel.writestr("plant-1.dist-info/METADATA", {metadata!r})
        wheel.writestr("plant-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("plant-1.dist-info/RECORD", "")
    return name
"""
WRAPPER = """
import os, time, onnxruntime
real, calls = onnxruntime.InferenceSession.run, 0

def run(*arguments):
    global calls
    calls += 1
    {statement}
    return real(*arguments)

onnxruntime.InferenceSession.run = run
"""
HARMLESS = "pass"
FOUR_TIMES_THE_WORK = "[real(*arguments) for _ in range(3)]"
DOES_NOT_BUILD = "this is no Python"


def package(folder, statement, needs=""):
    """`statement` runs before each inference."""
    metadata = "Metadata-Version: 2.1\nName: plant\nVersion: 1\n"
    metadata += f"Requires-Dist: {needs}\n" if needs else ""
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(PYPROJECT)
    (folder / "backend.py").write_text(BACKEND.format(metadata=metadata))
    (folder / "plant.py").write_text(WRAPPER.format(statement=statement))
    return str(folder)


def wrong_at(folder, node, operator="Mul", amount=1.5):
    """Give the keys of a branch whose runtime spoils the output of the node with this name."""
    package(folder, HARMLESS)
    shutil.copyfile(
        Path(__file__).parent.parent / "benchmarks/wrong_runtime.py", folder / "plant.py"
    )
    setup = f"export WRONG_NODE={shlex.quote(f'{node},{operator},{amount}')}"
    return {"pip": [str(folder)], "setup": [setup]}


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *identity, "-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, statement=HARMLESS, needs=""):
    package(folder, statement, needs)
    git(folder, "init", "--initial-branch", "main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", f"Run {statement}")
    return git(folder, "rev-parse", "HEAD")
