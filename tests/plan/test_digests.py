"""Each field that affects an artifact changes its digest, and no other field does."""

import copy
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.plan import config as keys
from paceline.plan.digests import PACKAGE, STAGE_CODE, digest
from paceline.plan.jobs import Build, Environment, Source
from paceline.plan.packages import requirements_for
from paceline.plan.planner import make_plan
from paceline.workflow.loading import plan_project
from paceline.workflow.lock import Lock
from paceline.workflow.runner import STAGES
from tests import graphs, plants

MEETING = {"time", "profile"}
FROM_COMPILE = {"compile", "verify", *MEETING}
FROM_EXPORT = {"export", *FROM_COMPILE}
FROM_DOWNLOAD = {"download", "inputs", *FROM_EXPORT}
FROM_ENVIRONMENT = {"environment", *FROM_COMPILE}
FROM_BUILD = {"build", *FROM_ENVIRONMENT}

words = st.text("abcdefgh/_ é", min_size=1, max_size=6).map(lambda word: f"x{word}y")
seconds = st.floats(200, 900)
# By key: values unlike those that `configs` draws, and the stages whose digests they move.
FIELDS = {
    "models.0.id": (st.just("org/other"), FROM_DOWNLOAD),
    "models.0.revision": (words, FROM_DOWNLOAD),
    "models.0.trust_remote_code": (st.just(True), FROM_DOWNLOAD),
    "models.0.opset": (st.integers(7, 13), FROM_EXPORT),
    "models.0.exporter": (st.just("dynamo"), FROM_EXPORT),
    "models.0.attention": (st.just("sdpa"), FROM_EXPORT),
    "models.0.task": (st.just("feature-extraction"), {"inputs", *FROM_EXPORT}),
    "models.0.inputs": (st.just(["input_ids"]), {"inputs", *FROM_EXPORT}),
    "models.0.shapes": (st.just([{"batch": 99}]), {"inputs", "verify", *MEETING}),
    "models.0.name": (words, set()),
    "models.0.family": (words, set()),
    "branches.1.name": (words, set()),
    "branches.1.pip": (st.just(["numpy==1.0"]), FROM_ENVIRONMENT),
    "branches.0.python": (words, FROM_ENVIRONMENT),
    "branches.1.git.ref": (words, FROM_BUILD),
    "branches.1.git.build": (words, FROM_BUILD),
    "branches.1.git.wheel": (words, FROM_BUILD),
    "branches.1.git.url": (words, set()),
    "branches.1.models": (st.just({"m": {"opset": 9}}), FROM_EXPORT),
    "branches.1.devices": (st.just(["d"]), set()),
    "devices.0.name": (words, set()),
    "devices.0.threads": (st.integers(5, 64), FROM_COMPILE),
    "devices.0.options.fusion": (st.just(False), FROM_COMPILE),
    "devices.0.options.optimization": (st.just("basic"), FROM_COMPILE),
    "devices.0.options.session": (st.just({"a": "1"}), FROM_COMPILE),
    "devices.0.tolerance": (st.floats(1e-6, 1), set()),
    "timing.threshold": (st.floats(0.1, 0.5), {"time"}),
    "timing.budget_s": (seconds, {"time"}),
    "timing.confidence": (st.floats(0.96, 0.99), {"time"}),
    "timing.timeout_s": (seconds, set()),
    "timing.compile_timeout_s": (seconds, set()),
    "cache": (words, set()),
}
# These have one value so far, and reach the digests through the same record as `threads`.
SINGLE_VALUED = {"runtime", "target", "precision"}


@dataclass
class FakePins:
    machine: str = "a CPU"
    torch: str = "torch==1"

    def source(self, model):
        return Source(
            "hub", digest([model.id, model.revision]), trust_remote_code=model.trust_remote_code
        )

    def environment(self, branch, purpose):
        packages = tuple(requirements_for(purpose, branch.pip))
        return Environment(purpose, "linux", packages, local_digests=(branch.python or "",))

    def build(self, git):
        return Build(digest(git.ref), git.build, git.wheel, (), "linux", url=git.url)

    def host_packages(self):
        return (self.torch,)

    def hardware(self, device):
        return self.machine


@st.composite
def configs(draw):
    shapes = st.fixed_dictionaries({"batch": st.integers(1, 8), "sequence": st.integers(1, 512)})
    pins = draw(st.lists(st.sampled_from(["onnxruntime==1.2", "six", "onnx<9"]), unique=True))
    model = {"id": "org/m", "opset": draw(st.integers(14, 20))}
    return {
        "models": [
            model | {"shapes": draw(st.lists(shapes, min_size=1, max_size=3, unique_by=str))}
        ],
        "branches": [{"name": "a"}, {"name": "b", "pip": pins, "git": {"url": "u", "ref": "r"}}],
        "devices": [{"name": "d", "threads": draw(st.integers(1, 4)), "options": {}}],
        "timing": {"budget_s": draw(st.integers(1, 100))},
    }


def digests(raw, pins=None):
    plan = make_plan(keys.Config.model_validate(raw), pins or FakePins())
    return {(job.stage, job.digest) for job in plan.jobs.values()}


def moved(before, after):
    return {stage for stage, _ in before ^ after}


@pytest.mark.parametrize("key", FIELDS)
@given(raw=configs(), data=st.data())
def test_a_field_moves_exactly_the_stages_that_it_affects(key, raw, data):
    values, stages = FIELDS[key]
    changed = section = copy.deepcopy(raw)
    *parents, last = (int(part) if part.isdigit() else part for part in key.split("."))
    for part in parents:
        section = section[part]
    section[last] = data.draw(values)
    assert moved(digests(raw), digests(changed)) == stages


def test_every_field_of_the_config_is_classed_above():
    schema = keys.Config.model_json_schema()
    every = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    assert every == {p for key in FIELDS for p in key.split(".") if not p.isdigit()} | SINGLE_VALUED


@given(raw=configs(), rng=st.randoms(use_true_random=False))
def test_order_moves_nothing(raw, rng):
    raw["models"].append({"id": "org/second"})
    raw["devices"].append({"name": "e", "threads": 9})
    raw["branches"].append({"name": "c", "pip": ["numpy==1.0"]})
    before = digests(raw)
    for entries in (
        raw["models"][0]["shapes"],
        raw["branches"][1]["pip"],
        raw["models"],
        raw["devices"],
    ):
        rng.shuffle(entries)
    raw["branches"][1:] = rng.sample(raw["branches"][1:], 2)
    assert digests(raw) == before


@given(raw=configs())
def test_hardware_and_the_exporter_move_what_depends_on_them(raw):
    assert moved(digests(raw), digests(raw, FakePins(machine="another"))) == FROM_COMPILE
    assert moved(digests(raw), digests(raw, FakePins(torch="torch==2"))) == {"inputs", *FROM_EXPORT}


def test_a_moved_folder_moves_nothing(tmp_path, monkeypatch):
    def planned(folder):
        monkeypatch.chdir(folder)
        source = {"url": str(folder / "runtime"), "ref": "main"}
        branches = [{"name": "a", "git": source}, {"name": "b", "pip": [str(folder / "plant")]}]
        raw = {"models": [{"id": str(folder / "g.onnx")}], "branches": branches}
        jobs = plan_project(keys.Config.model_validate(raw), Lock(), save=True).plan.jobs
        assert not [job.problem for job in jobs.values() if job.problem]
        return set(jobs)

    (here := tmp_path / "here").mkdir()
    graphs.with_external_weights(here / "g.onnx")
    plants.commit(here / "runtime")
    plants.package(here / "plant", plants.HARMLESS)
    assert planned(here) == planned(here.rename(tmp_path / "there"))


@pytest.mark.parametrize("stage", STAGES)
def test_a_stages_digest_covers_its_own_module(stage):
    module = STAGES[stage].split(":")[0].removeprefix("paceline.").replace(".", "/")
    assert f"{module}.py" in STAGE_CODE[stage]
    assert all(list(PACKAGE.glob(pattern)) for pattern in STAGE_CODE[stage])
