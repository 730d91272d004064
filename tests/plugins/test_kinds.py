"""A kind of model from outside the package, and a format that only a plug-in knows."""

import json
import shutil

import numpy as np
import pytest

from paceline.config.validation import ConfigError, validate
from paceline.plugins.loading import built_in
from paceline.prepare.lock import Lock
from paceline.workflow.loading import plan_project
from tests import direct, graphs
from tests.gate import objections
from tests.projects import ENOUGH, ROOT

TRAIN = """
import pickle
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge

rows, labels = make_classification(300, random_state=0)
for name, trees in (("forest", 10), ("large", 200)):
    forest = RandomForestClassifier(trees, random_state=0).fit(rows, labels)
    pickle.dump(forest, open(f"{name}.pkl", "wb"))
pickle.dump(Ridge().fit(rows, labels), open("ridge.pkl", "wb"))
"""
# A model is a list of factors in a file. Its runtime takes them as an array, and no graph.
FACTORS = """
import json
import numpy as np
from paceline.plugins import Exported, ModelKind, Runtime, Session, Target

class Factors(ModelKind):
    name, suffixes, formats = "factors", [".factors"], ["npy"]

    def export(self, request):
        np.save(request.folder / "model.npy", json.loads(request.model.read_text()))
        return Exported("model.npy")

    def inputs(self, model, shape, seed):
        return {"x": np.random.default_rng(seed).standard_normal((shape["batch"], 3))}

    def answers(self, model, inputs):
        return {"y": inputs["x"] * json.loads(model.read_text())}

class Scaler(Runtime):
    name, module, packages, model_format = "factors", "numpy", ["numpy"], "npy"
    targets = {"cpu": Target(("fp32",))}

    def compile(self, device, graph, folder):
        np.save(folder / "model.npy", np.load(graph["path"]))
        return {"file": "model.npy"}

    def load(self, device, model, inputs, trace_folder):
        return Scaling(np.load(model))

class Scaling(Session):
    def __init__(self, factors):
        self.factors = factors

    def run(self, feeds):
        return {"y": feeds["x"] * self.factors}

    def identity(self):
        own = {"runtime_version": np.__version__, "runtime_path": "", "provider": "numpy"}
        return own | {"threads": 1, "precision": "fp32", "card": None}
"""
SCALER = {"name": "own", "runtime": "factors"}


@pytest.fixture
def factors(folder):
    def keys(plugin=FACTORS, **models):
        (folder.path / "factors.py").write_text(plugin)
        for name, values in ({"m": [1, 2, 3]} | models).items():
            (folder.path / f"{name}.factors").write_text(json.dumps(values))
        return {"plugins": [str(folder.path / "factors.py")], "devices": [SCALER]}

    return keys


def test_a_kind_brings_its_own_format_and_other_runtimes_skip_it(folder, factors):
    keys = factors() | {"devices": [SCALER, {"name": "ort"}]}
    models = [{"id": "m.factors", "shapes": {"batch": 4}}, graphs.unary(folder.path / "g.onnx")]
    result = direct.run(folder, models, ["profile"], **keys)
    rows = {(c.summary.model, c.summary.device): c.summary for c in result.cells}
    own = rows["m.factors", "own"]
    assert (own.status, own.shape, own.rel_error, own.onnx_path) == ("ok", "b4", 0, "")
    assert own.p50_ms > 0
    assert rows["m.factors", "ort"].reason == "onnxruntime cannot run this kind of model"
    assert rows["g", "own"].reason == "factors cannot run a ready .onnx graph"


def test_a_kinds_answers_hold_its_runtime_and_the_branchs_model(folder, factors):
    wrong = FACTORS.replace('feeds["x"] * self.factors', 'feeds["x"] + self.factors')
    [cell] = direct.run(folder, ["m.factors"], ["profile"], **factors(wrong)).cells
    assert cell.summary.status == "inaccurate"

    branches = [{"name": "a"}, {"name": "b", "models": {"m.factors": {"id": "other.factors"}}}]
    keys = factors(other=[1, 2, 4])
    result = direct.run(folder, ["m.factors"], ["profile"], branches=branches, **keys)
    assert result.cells[1].summary.reason.startswith("against the baseline's model")
    assert "cannot list their weights" in result.cells[1].unchecked[0]


def test_a_kind_is_fed_the_users_arrays(folder, factors):
    np.savez(folder.path / "own.npz", x=np.arange(15.0).reshape(5, 3))
    np.savez(folder.path / "other.npz", z=np.ones((5, 3)))
    models = [{"id": "m.factors", "name": n, "input_file": f"{n}.npz"} for n in ("own", "other")]
    found = direct.verified(folder, models, **factors())
    assert found["own", "b5", "own"].rel_error == 0
    assert found["other", "b5", "own"] == "other.npz lacks x; it holds: z"


@pytest.mark.parametrize(
    "returned", ["None", "Exported('none.npy')", "Exported(str(request.model))"]
)
def test_an_export_that_breaks_the_protocol_is_named(folder, factors, returned):
    keys = factors(FACTORS.replace('Exported("model.npy")', returned))
    [reason] = direct.verified(folder, ["m.factors"], **keys).values()
    assert reason.startswith("the kind `factors` breaks the protocol")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"task": "fill-mask"}, r"models\[0\].task: does not apply"),
        ({"shapes": {"sequence": 8}}, "unknown size `sequence`"),
        ({"id": "n.factors"}, "did you mean `m.factors`"),
    ],
)
def test_the_config_is_held_to_what_a_kind_declares(folder, factors, monkeypatch, entry, message):
    monkeypatch.chdir(folder.path)
    with pytest.raises(ConfigError, match=message):
        validate({"models": [{"id": "m.factors"} | entry], **factors()})


def test_editing_a_kind_exports_only_its_own_models_again(folder, factors, monkeypatch):
    monkeypatch.chdir(folder.path)
    models = [{"id": "m.factors"}, {"id": graphs.unary(folder.path / "g.onnx")}]
    exports = []
    for ending in ("", "# edited"):
        factors(FACTORS + ending)
        # A process reads each plug-in's file only once.
        copy = shutil.copy("factors.py", f"factors{len(ending)}.py")
        config = validate({"models": models, "plugins": [copy], "devices": [SCALER, {"name": "o"}]})
        jobs = plan_project(config, Lock(), save=False).plan.jobs.values()
        exports.append({job.name for job in jobs if job.stage == "export"})
    assert [name.split("-")[0] for name in exports[0] ^ exports[1]] == ["m.factors"] * 2


def test_the_built_in_kinds_are_plugins():
    assert list(built_in().kinds) == ["callable", "checkpoint", "factory", "gguf", "graph"]


@pytest.mark.long
def test_the_docs_estimator_gets_a_verdict(folder):
    example = ROOT / "docs/examples/estimator.py"
    keys = {"plugins": [shutil.copy(example, folder.path)]}
    (folder.path / "broken.pkl").write_text("no pickle")
    [reason] = direct.verified(folder, ["broken.pkl"], **keys).values()
    assert reason.startswith("UnpicklingError")

    [python] = folder.cache.glob("environment/kind-sklearn-*/venv/bin/python")
    folder.call(python, "-c", TRAIN)
    models = [{"id": name, "shapes": {"batch": 64}} for name in ("forest.pkl", "ridge.pkl")]
    larger = {"forest.pkl": {"id": "large.pkl", "may_differ": True}}
    branches = [{"name": "a"}, {"name": "b", "models": larger}]
    result = direct.run(folder, models, branches=branches, timing=ENOUGH, **keys)
    assert [cell.summary.status for cell in result.cells] == ["ok"] * 4
    assert result.cells[1].comparison.top_operator == "TreeEnsembleClassifier"
    assert ("forest.pkl", "slower") in [(each.model, each.kind) for each in objections(result)]
    assert "scikit-learn (export)" in result.cells[0].provenance.recipe
