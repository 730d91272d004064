"""Each field that affects an artifact changes its digest, and no other field does."""

import copy
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.config import keys as keys
from paceline.config.packages import requirements_for
from paceline.plan.digests import digest
from paceline.plan.jobs import Build, Environment, Programs
from paceline.plan.planner import make_plan
from paceline.plugins.loading import built_in
from paceline.plugins.requests import Source, UserFile
from paceline.prepare.lock import Lock
from paceline.workflow.loading import plan_project
from tests import graphs, plants

TIMED = {"heat", "profile"}
FROM_COMPILE = {"compile", "verify", *TIMED}
FROM_EXPORT = {"export", *FROM_COMPILE}
FROM_DOWNLOAD = {"download", "inputs", *FROM_EXPORT}
FROM_ENVIRONMENT = {"environment", *FROM_COMPILE}
FROM_BUILD = {"build", *FROM_ENVIRONMENT}

WAIVER = {"model": "m", "metric": "latency", "up_to": 2, "until": "2030-01-01", "reason": "r"}
WAIVER |= {"branch": "b", "device": "d"}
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
    "models.0.task": (st.just("fill-mask"), {"inputs", *FROM_EXPORT}),
    "models.0.inputs": (st.just(["input_ids"]), {"inputs", *FROM_EXPORT}),
    "models.0.shapes": (st.just([{"batch": 99}]), {"inputs", "verify", *TIMED}),
    "models.0.weights": (st.just("random"), FROM_DOWNLOAD),
    "models.0.dynamic_axes": (st.just(["batch"]), FROM_EXPORT),
    "models.0.input_file": (words, {"inputs", "verify", *TIMED}),
    "models.0.may_differ": (st.just(True), set()),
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
    "branches.1.setup": (st.just(["module load x"]), FROM_BUILD),
    "branches.1.devices": (st.just(["d"]), set()),
    "devices.0.name": (words, set()),
    "devices.0.threads": (st.integers(5, 64), FROM_COMPILE),
    "devices.0.options.fusion": (st.just(False), FROM_COMPILE),
    "devices.0.options.optimization": (st.just("basic"), FROM_COMPILE),
    "devices.0.options.session": (st.just({"a": "1"}), FROM_COMPILE),
    "devices.0.runtime": (st.just("openvino"), FROM_ENVIRONMENT),
    "devices.0.target": (st.just("cuda"), FROM_COMPILE),
    "devices.0.precision": (st.just("int8"), FROM_COMPILE),
    "devices.0.setup": (st.just(["export A=1"]), FROM_COMPILE),
    "devices.0.options.quantization": (st.just("dynamic"), FROM_COMPILE),
    "devices.0.options.provider": (st.just({"a": "1"}), FROM_COMPILE),
    "devices.0.options.device_id": (st.just(1), FROM_COMPILE),
    **{
        f"devices.0.resources.{key}": (words, FROM_COMPILE)
        for key in ("slurm_partition", "constraint", "gpu_model", "gres", "slurm_extra")
    },
    "devices.0.resources.machine_type": (words, FROM_COMPILE),
    "devices.0.resources.gpu_manufacturer": (st.just("amd"), FROM_COMPILE),
    **{f"devices.0.resources.{key}": (st.just(3), set()) for key in ("gpu", "mem_mb", "runtime")},
    "devices.0.resources.slurm_account": (words, set()),
    "devices.0.resources.exclusive": (st.just("gpu"), set()),
    "devices.0.optional": (st.just(True), set()),
    "devices.0.tolerance": (st.floats(1e-6, 1), set()),
    "timing.threshold": (st.floats(0.1, 0.5), {"heat"}),
    "timing.budget_s": (seconds, set()),
    "timing.soak_s": (seconds, set()),
    "timing.margin": (st.floats(0.2, 0.5), {"heat"}),
    "timing.confidence": (st.floats(0.96, 0.99), {"heat"}),
    "timing.timeout_s": (seconds, set()),
    "timing.compile_timeout_s": (seconds, set()),
    "gates": (st.just({"peak_memory": 0.1}), {"heat"}),
    "waivers": (st.just([WAIVER]), set()),
    "models.0.threshold": (st.floats(0.1, 0.5), {"heat"}),
    "models.0.tolerance": (st.floats(1e-6, 1), set()),
    "branches.1.device_settings": (st.just({"d": {"threads": 9}}), FROM_COMPILE),
    "cache": (words, set()),
    "plugins": (st.just(["unused.py"]), set()),
    "models.0.scenarios": (st.just(["single", "single"]), set()),
}
# By key, for those that need another runtime or task: what else is set, a value, and the stages.
DECODER = {"models.0.task": "text-generation"}
OPENVINO, TORCH = ({"devices.0.runtime": name} for name in ("openvino", "torch"))
LLAMA = DECODER | {"devices.0.runtime": "llamacpp"}
SERVED = DECODER | {"devices.0.runtime": "openai", "devices.0.options.command": "serve {port}"}
ON_SERVER = {"quality", *FROM_COMPILE}
OTHER_FIELDS = {
    "branches.0.conda": (LLAMA, ["llama.cpp=1"], {"programs", *ON_SERVER}),
    "branches.1.git.programs": (LLAMA, "bin", {"build", "programs", *ON_SERVER}),
    "devices.0.options.command": (SERVED, "serve {port} --fast", ON_SERVER),
    "devices.0.options.model": (SERVED, "other", ON_SERVER),
    "devices.0.options.flags": ({"devices.0.runtime": "iree"}, {"a": 1}, FROM_COMPILE),
    "devices.0.options.device": (OPENVINO, "GPU", FROM_COMPILE),
    "devices.0.options.properties": (OPENVINO, {"A": 1}, FROM_COMPILE),
    "devices.0.options.mode": (TORCH, "inductor", FROM_COMPILE),
    "devices.0.options.inductor": (TORCH, {"a": 1}, FROM_COMPILE),
    "devices.0.options.onednn": ({"devices.0.runtime": "paddle"}, False, FROM_COMPILE),
    "timing.identical": ({}, "measure", set()),
    "timing.slices": ({}, False, {"heat"}),
    "timing.total_budget_s": ({}, 100, {"extend"}),
    "quality.data": (DECODER, "d.csv", {"corpus", "quality"}),
    "quality.max_length": (DECODER, 9, {"corpus", "quality"}),
    "quality.mode": (DECODER, "seq-mean-token-sum", set()),
    "quality.tolerance": (DECODER, 0.5, set()),
    "quality.kl_divergence": (DECODER, 0.5, set()),
    "quality.token_agreement": (DECODER, 0.5, set()),
    "quality.norm": (DECODER, 8, set()),
}


@dataclass
class FakePins:
    torch: str = "torch==1"

    def source(self, model):
        version = digest([model.id, model.revision, model.trust_remote_code, model.weights])
        return Source(version, task="feature-extraction")

    def environment(self, branch, purpose):
        packages = tuple(requirements_for(purpose, branch.pip))
        return Environment(purpose, "linux", packages, (branch.python or "",), setup=branch.setup)

    def build(self, branch, runtime=None):
        git, programs = branch.git, branch.git.programs if runtime else ""
        recipe = git.build, git.wheel, (), "linux", branch.setup, git.url
        return Build(digest(git.ref), *recipe, programs=programs)

    def conda(self, requirements, needed, lock="", is_alone=False):
        return Programs("linux", needed, tuple(requirements))

    def installed(self, name, setup, is_required):
        return None if is_required else Programs("linux")

    def library(self, name):
        return Environment(name, "linux", ())

    def host_packages(self):
        return (self.torch,)

    def user_file(self, path):
        return UserFile(digest(path))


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
        "devices": [{"name": "d", "threads": draw(st.integers(1, 4))}],
        "timing": {"budget_s": draw(st.integers(1, 100))},
    }


def digests(raw, pins=None):
    plan = make_plan(keys.Config.model_validate(raw), pins or FakePins())
    return {(job.stage, job.digest) for job in plan.jobs.values()}


def changed(raw, values):
    raw = copy.deepcopy(raw)
    for key, value in values.items():
        section = raw
        *parents, last = (int(part) if part.isdigit() else part for part in key.split("."))
        for part in parents:
            section = section[part] if isinstance(part, int) else section.setdefault(part, {})
        section[last] = value
    return raw


def moved(before, after):
    return {stage for stage, _ in before ^ after}


@pytest.mark.parametrize("key", FIELDS)
@given(raw=configs(), data=st.data())
def test_a_field_moves_exactly_the_stages_that_it_affects(key, raw, data):
    values, stages = FIELDS[key]
    assert moved(digests(raw), digests(changed(raw, {key: data.draw(values)}))) == stages


@pytest.mark.parametrize("key", OTHER_FIELDS)
@given(raw=configs())
def test_so_does_a_field_of_another_runtime_or_task(key, raw):
    context, value, stages = OTHER_FIELDS[key]
    raw = changed(raw, context)
    assert moved(digests(raw), digests(changed(raw, {key: value}))) == stages


@pytest.mark.parametrize("target", ["tensorrt", "migraphx"])
def test_each_shape_and_precision_has_an_engine_cache_of_its_own(target):
    devices = [{"name": p, "target": target, "precision": p} for p in ("fp32", "fp16")]
    raw = {"models": [{"id": "org/m", "shapes": {"batch": [1, 8]}}], "devices": devices}
    assert [stage for stage, _ in digests(raw)].count("compile") == 4


def test_every_field_of_the_config_is_classed_above():
    schema = keys.Config.model_json_schema()
    every = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    every |= {option for runtime in built_in().runtimes.values() for option in runtime.options}
    classed = {p for key in FIELDS | OTHER_FIELDS for p in key.split(".") if not p.isdigit()}
    # The tests of Hub graphs, factories and pull requests show what these move.
    elsewhere = {"file", "factory", "checkout", *keys.Checkout.model_fields}
    # So do those of training and task quality.
    elsewhere |= {"loss", "evaluate", *keys.Evaluate.model_fields}
    assert every == classed | WAIVER.keys() | elsewhere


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
def test_the_exporter_moves_what_depends_on_it(raw):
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
