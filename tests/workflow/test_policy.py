"""A change cannot loosen its own gate."""

import pytest

from benchmarks import planted
from paceline.support.errors import PacelineError
from tests import graphs, tiny_models
from tests.projects import ENOUGH

M, OTHER = {"id": "m.onnx"}, {"id": "other.onnx"}
WAIVER = {"model": "m", "up_to": 9, "until": "2999-01-01", "reason": "meant"}
TWO = [{"name": "cpu"}, {"name": "vino", "runtime": "openvino"}]


def head_model(config):
    return config.models_of(config.branches[1])[0]


def head_device(config):
    return config.devices_of(config.branches[1])[0]


def names(entries):
    return sorted(entry.name for entry in entries)


# Each has the stricter config, the looser one, and what tells them apart in the config that runs.
PAIRS = {
    "threshold": ({}, {"timing": {"threshold": 0.5}}, lambda c: c.timing.threshold),
    "margin": ({}, {"timing": {"margin": 0.9}}, lambda c: c.timing.margin),
    "no margin": ({"timing": {"margin": 0.03}}, {}, lambda c: c.timing.margin),
    "budget": ({}, {"timing": {"budget_s": 1}}, lambda c: c.timing.budget_s),
    "total": ({}, {"timing": {"total_budget_s": 1}}, lambda c: c.timing.total_budget_s),
    "soak": ({}, {"timing": {"soak_s": 0.1}}, lambda c: c.timing.soak_s),
    "latency gate": ({}, {"gates": {"latency": 0.5}}, lambda c: c.gates),
    "mean gate": ({}, {"gates": {"mean_latency": 0.5}}, lambda c: c.gates),
    "gate off": ({}, {"gates": {"load_time": False}}, lambda c: c.gates),
    "gate wider": ({}, {"gates": {"load_time": 1.5}}, lambda c: c.gates),
    "gate gone": ({"gates": {"p99_latency": 0.1}}, {}, lambda c: c.gates),
    "waiver": ({}, {"waivers": [WAIVER]}, lambda c: c.waivers),
    "waiver wider": (
        {"waivers": [WAIVER | {"up_to": 1.1, "device": "cpu"}]},
        {"waivers": [WAIVER]},
        lambda c: [(waiver.up_to, waiver.device) for waiver in c.waivers],
    ),
    "quality": ({}, {"quality": {"kl_divergence": 9}}, lambda c: c.quality.kl_divergence),
    "agreement": ({}, {"quality": {"token_agreement": 0.1}}, lambda c: c.quality.token_agreement),
    "own threshold": (
        {},
        {"models": [M | {"threshold": 0.5}]},
        lambda c: [c.timing_of(c.models_of(b)[0]).threshold for b in c.branches],
    ),
    "own tolerance": ({}, {"models": [M | {"tolerance": 9}]}, lambda c: head_model(c).tolerance),
    "may differ": ({}, {"models": [M | {"may_differ": True}]}, lambda c: head_model(c).may_differ),
    "override": (
        {},
        {"branches": [{"name": "a", "models": {"m": {"may_differ": True}}}]},
        lambda c: head_model(c).may_differ,
    ),
    "scenario": (
        {"models": [M | {"scenarios": ["single", "concurrent"]}]},
        {},
        lambda c: [names(c.models_of(b)[0].scenarios) for b in c.branches],
    ),
    "model": ({"models": [M, OTHER]}, {}, lambda c: [names(c.models_of(b)) for b in c.branches]),
    "device": ({"devices": TWO}, {}, lambda c: [names(c.devices_of(b)) for b in c.branches]),
    "tolerance": (
        {},
        {"devices": [{"name": "cpu", "tolerance": 9}]},
        lambda c: head_device(c).tolerance,
    ),
    "optional": (
        {},
        {"devices": [{"name": "cpu", "optional": True}]},
        lambda c: head_device(c).optional,
    ),
}


@pytest.fixture
def changed(repository):
    def change(old, new):
        for name in ("m.onnx", "other.onnx"):
            graphs.unary(repository.path / name, dims=("batch", 8))
        for config in (old, new):
            repository.commit(**{"models": [M]} | config)
        return repository

    return change


@pytest.mark.parametrize("key", PAIRS)
def test_the_stricter_side_holds_until_the_change_is_accepted(changed, key):
    strict, loose, read = PAIRS[key]
    repository = changed(strict, loose)
    (held, waiting), (accepted, listed) = repository.sides(), repository.sides(is_accepted=True)
    assert waiting
    assert listed == waiting
    assert read(held) != read(accepted)
    tightened, waiting = changed(loose, strict).sides()
    assert (read(tightened), waiting) == (read(held), [])


def test_a_coarser_precision_is_measured_but_brings_no_wider_tolerance(changed):
    repository = changed({}, {"devices": [{"name": "cpu", "precision": "int8"}]})
    config, waiting = repository.sides()
    assert (head_device(config).precision, head_device(config).tolerance) == ("int8", 1e-4)
    assert config.devices_of(config.branches[0])[0].precision == "fp32"
    assert waiting == ["the device cpu: precision fp32 → int8"]
    assert head_device(repository.sides(is_accepted=True)[0]).tolerance is None


def test_both_sides_run_at_the_shapes_of_both_until_that_is_accepted(changed):
    repository = changed(*({"models": [M | {"shapes": {"batch": b}}]} for b in ([1, 64], [1, 2])))
    for is_accepted, shapes in ((False, ["b1", "b64", "b2"]), (True, ["b1", "b2"])):
        assert [c.shape_label for c in repository.plan(is_accepted).cells if c.baseline] == shapes


@pytest.mark.parametrize(
    "choice", [{"scenarios": ["single", "concurrent"]}, {"task": "feature-extraction"}]
)
def test_an_encoder_decoder_goes_on_generating_until_its_choice_is_accepted(repository, choice):
    tiny_models.save("t5", repository.path / "t5")
    for keys in ({}, choice):
        repository.commit(models=[{"id": "./t5"} | keys])
    for is_accepted in (False, True):
        compared = {cell.scenario for cell in repository.plan(is_accepted).cells if cell.baseline}
        assert compared & {"prefill", "decode"} == (set() if is_accepted else {"prefill", "decode"})


def test_new_branches_or_a_renamed_config_do_not_replace_the_bases(changed):
    config, waiting = changed({}, {"branches": [{"name": "a"}, {"name": "b"}]}).sides()
    assert [branch.name for branch in config.branches] == ["base", "b", "head"]
    repository = changed({}, {})
    repository.git("mv", "config/config.yaml", "config/old.yaml")
    repository.commit({"config/old.yaml": "models: [{id: m.onnx}]\n" + "# A comment.\n" * 9})
    text = repository.read("config/old.yaml") + "timing: {margin: 0.9}\n"
    repository.commit({"config/old.yaml": None, "config/config.yaml": text})
    config, waiting = repository.sides()
    assert (config.timing.margin, waiting) == (None, ["timing: margin default → 0.9"])


def test_a_broken_config_at_the_base_needs_the_change_to_be_accepted(changed):
    repository = changed({"timing": {"treshold": 0.1}}, {})
    with pytest.raises(PacelineError, match=r"(?s)--accept-policy.*treshold"):
        repository.sides()
    assert repository.sides(is_accepted=True)[1] == []


@pytest.mark.long
def test_a_slower_change_that_brings_its_own_waiver_blocks_until_it_is_accepted(repository):
    for layers, waivers in ((2, []), (6, [WAIVER])):
        planted.chain(repository.path / "m.onnx", layers)
        repository.commit(models=[M], timing=ENOUGH, waivers=waivers)
    repository.ci(status=1)
    assert repository.objections() == {"slower"}
    opening = repository.read("results/summary.md").partition("\nNext, ")[0]
    assert "Waiting for --accept-policy" in opening
    assert "a waiver for latency of m, up to 9" in opening
    repository.ci("--accept-policy")
    assert "that was accepted" in repository.read("results/summary.md")


def test_a_change_is_scored_on_the_bases_records_and_limits(repository):
    tiny_models.save("classifier", repository.path / "m")
    model = {"id": "./m", "evaluate": {"data": "dev.csv"}}
    repository.commit({"dev.csv": "text,label\nhard,0\n"}, models=[model])
    model["evaluate"]["margin"] = 0.9
    repository.commit({"dev.csv": "text,label\neasy,0\n"}, models=[model])
    for is_accepted, wanted in ((False, ("hard", None)), (True, ("easy", 0.9))):
        config, waiting = repository.sides(is_accepted)
        assert waiting == ["the model m changes `evaluate`", "the records in dev.csv are edited"]
        for evaluate in (config.models_of(branch)[0].evaluate for branch in config.branches):
            assert wanted[0] in repository.read(evaluate.data)
            assert evaluate.margin == wanted[1]
