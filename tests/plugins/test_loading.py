"""A plug-in that cannot be loaded, or that breaks the protocol, is named with the cause."""

import json
import re
import subprocess
import sys
import textwrap

import jsonschema
import pytest

from paceline.config.schema import device_table, schema_text
from paceline.config.validation import validate
from paceline.plugins.loading import Plugins, PluginSource, built_in, load_plugins
from paceline.support.errors import PacelineError
from paceline.support.paths import PACKAGE
from tests.projects import ROOT

RUNTIME = """
from paceline.plugins import *

class Mine(Runtime):
    name = "mine"
    module = "json"
    packages = []
    targets = {"npu": Target(("int8",))}
    options = {"mode": Option(3, "It shares its name with an option of torch.", least=1)}

    def compile(self, device, graph, folder): ...
    def load(self, device, model, inputs, trace_folder): ...
"""
MODELS = [{"id": "org/model"}]


def saved(folder, text, name="mine.py"):
    (folder / name).write_text(textwrap.dedent(text))
    return str(folder / name)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "class Mine",
            "import no_such_thing\nclass Mine",
            r"No module named 'no_such_thing' .line 4",
        ),
        ("class Mine", "raise SystemExit('bye')\nclass Mine", "SystemExit: bye"),
        ("class Mine(", "class Mine((", "SyntaxError"),
        ("(Runtime)", "", "defines no subclass of ModelKind, Runtime, Scenario or Metric"),
        ("def load(", "def lode(", "abstract method.*load"),
        ("model, inputs, trace_folder", "model", r"`load` must be a method that takes \(device, m"),
        ('name = "mine"', "", "Mine breaks the protocol: it has no `name`"),
        ('"mine"', '"my runtime"', "`name` must be one word"),
        ('"mine"', '"torch"', "torch already has the name `torch`"),
        ("packages = []", 'packages = "numpy"', "`packages` and `builds` must be lists"),
        ('Target(("int8",))', '["int8"]', "`targets` must map at least one name to a Target"),
        ('("int8",)', '"int8"', "the precisions of `npu` must be a tuple"),
        ('{"mode": Option(', '{"mode": dict(a=', "SyntaxError|must map each name to an Option"),
    ],
)
def test_a_broken_plugin_is_named_with_its_cause(tmp_path, old, new, cause):
    file = saved(tmp_path, RUNTIME.replace(old, new))
    with pytest.raises(PacelineError, match=f"the plug-in {file} cannot be loaded: .*({cause})"):
        validate({"models": MODELS, "plugins": [file]})


def test_a_plugin_inside_its_own_runtime_is_refused(tmp_path):
    file = saved(tmp_path, RUNTIME.replace('"json"', '"vendor_runtime"'))
    with pytest.raises(PacelineError, match="would time the host's copy"):
        Plugins((PluginSource("vendor_runtime", file),))


@pytest.mark.parametrize(
    ("plugins", "message"),
    [
        (["none.py"], "none.py does not exist"),
        ("a.py", "plugins: must be a list"),
        (["."], "__init__"),
    ],
)
def test_a_wrong_entry_under_plugins_is_explained(plugins, message):
    with pytest.raises(PacelineError, match=message):
        validate({"models": MODELS, "plugins": plugins})


def test_a_folder_can_import_its_own_files_and_a_file_hides_no_library(tmp_path):
    (tmp_path / "json").mkdir()
    saved(tmp_path / "json", RUNTIME, "runtime.py")
    saved(tmp_path / "json", "import json\njson.dumps\nfrom .runtime import Mine", "__init__.py")
    assert "mine" in load_plugins([str(tmp_path / "json")] * 2).runtimes
    assert "mine" not in load_plugins().runtimes


@pytest.mark.parametrize(
    ("device", "problem"),
    [
        ({"options": {"mode": 2}}, None),
        ({"options": {"mode": "eager"}}, r"devices\[0\].options.mode: .*integer"),
        ({"options": {"mode": 0}}, "the nearest valid value is 1"),
        ({"options": {"mdoe": 2}}, "did you mean `mode`"),
        ({"options": {"fusion": True}}, "mine's options are: mode"),
        ({"target": "cpu"}, "mine has no `cpu`"),
        ({"precision": "fp32"}, "mine has no `fp32` on npu"),
        ({"runtime": "mime"}, "did you mean `mine`"),
    ],
)
def test_validation_and_the_schema_both_follow_the_declaration(tmp_path, device, problem):
    plugins = [saved(tmp_path, RUNTIME)]
    device = {"name": "d", "runtime": "mine", "target": "npu", "precision": "int8"} | device
    raw = {"models": MODELS, "plugins": plugins, "devices": [device]}
    schema = jsonschema.Draft202012Validator(json.loads(schema_text(load_plugins(plugins))))
    assert schema.is_valid(raw) == (problem is None)
    if problem:
        with pytest.raises(PacelineError, match=problem):
            validate(raw)
    else:
        [found] = validate(raw).devices
        assert (found.settings()["options"], found.hardware) == ({"mode": 2}, "npu")


@pytest.mark.parametrize(
    ("scenario", "problem"),
    [
        ("singel", "did you mean `single`"),
        (
            {"name": "paced", "pause_ms": -1},
            r"scenarios\[0\].pause_ms: .*the nearest valid value is 0",
        ),
        ({"name": "paced", "pause": 1}, "did you mean `pause_ms`"),
    ],
)
def test_a_wrong_scenario_is_refused(scenario, problem):
    plugins = [str(ROOT / "docs/examples/paced.py")]
    with pytest.raises(PacelineError, match=problem):
        validate({"models": [MODELS[0] | {"scenarios": [scenario]}], "plugins": plugins})


def test_the_docs_hold_the_declared_devices_and_the_examples_as_they_are():
    devices, plugins = ((ROOT / f"docs/{name}.md").read_text() for name in ("devices", "plugins"))
    assert device_table(built_in()) in devices, "paste in `paceline devices --markdown`"
    for name in ("jitter", "paced"):
        assert (ROOT / f"docs/examples/{name}.py").read_text() in plugins


def test_only_its_own_plugin_and_the_released_names_mention_a_runtime():
    def files_naming(pattern):
        files = PACKAGE.rglob("*.py")
        return {str(p.relative_to(PACKAGE)) for p in files if re.search(pattern, p.read_text())}

    assert all(name.startswith("runtimes/iree/") for name in files_naming(r"(?i)\biree"))
    elsewhere = {n for n in files_naming('"(openvino|paddle|onnxruntime)"') if "runtimes/" not in n}
    # It names the default runtime.
    assert elsewhere == {"config/devices.py"}


def test_planning_a_run_needs_no_numpy():
    script = "import sys, paceline.workflow.graph; print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
