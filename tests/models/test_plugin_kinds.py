"""How a kind's files are pinned, and its methods called in another environment."""

import sys
from types import SimpleNamespace

import pytest

from paceline.plugins.loading import built_in
from paceline.plugins.requests import Export, KindCode, Request, Source
from paceline.prepare.models import calling
from tests import direct

# Python 3.9 and 3.10 know no `-P`.
OLD_PYTHON = f"""#!/bin/sh
for argument; do [ "$argument" != -P ] || exit 2; done
exec "{sys.executable}" "$@"
"""
WITH_WEIGHTS = """
from paceline.plugins import ModelKind, Pin

class Paired(ModelKind):
    name, suffixes = "paired", [".paired"]

    def pin(self, model, names, fetch):
        return Pin({files})

    def export(self, request):
        raise NotImplementedError
"""


def test_a_callable_is_built_on_an_older_python_and_no_file_of_ours_hides_its_module(tmp_path):
    (python := tmp_path / "python").write_text(OLD_PYTHON)
    python.chmod(0o755)
    # The worker has a module of this name, beside its launcher.
    (tmp_path / "memory.py").write_text("def build():\n    return str.upper, ['a', 'b']\n")
    spec = SimpleNamespace(is_own=True, python=python, setup=(f"export PYTHONPATH={tmp_path}",))
    kind = built_in().kinds["callable"]
    code = KindCode(kind.name, "", tuple(built_in().source_of[kind]))
    export = Export(None, kind=code, factory="memory:build")
    request = Request(tmp_path, Source(""), export, tmp_path)
    environment = SimpleNamespace(spec=spec, folder=tmp_path)
    assert calling._call_in(environment, kind, "export", request)["examples"] == 2


@pytest.mark.parametrize("files", [["weights"], ["weights", "m.paired"]])
def test_a_models_own_file_is_its_entry_wherever_its_pin_lists_it(folder, files):
    (folder.path / "paired.py").write_text(WITH_WEIGHTS.format(files=files))
    for name in ("m.paired", "weights"):
        (folder.path / name).write_text(name)
    later = (*direct.AFTER_INPUTS, "inputs", "reference")
    project = direct.build(folder, ["m.paired"], later, plugins=[str(folder.path / "paired.py")])
    [job] = (job for job in project.plan.jobs.values() if job.stage == "download")
    download = project.store.artifact(job)
    assert (entry := calling.model_path(download)).read_text() == "m.paired"
    assert entry.with_name("weights").read_text() == "weights"
