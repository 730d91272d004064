"""Programs from conda-forge."""

import shutil
import subprocess

import pytest


def installed(folder, *packages):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not on the PATH")
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder / "prefix", *channel]
    subprocess.run([*command, *packages], check=True, capture_output=True)
    return folder / "prefix"
