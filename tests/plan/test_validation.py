import pytest
import yaml

from paceline.config.catalog import catalog
from paceline.config.schema import schema_text
from paceline.config.validation import ConfigError, validate
from tests.projects import ROOT

MANY = list(range(1, 200))
MODEL = "models: [{id: org/bert}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modles: []", "modles: unknown key; did you mean `models`?"),
        (
            MODEL
            + "devices: [{name: d, options: {session: {session.intra_op.alow_spinning: '0'}}}]",
            "did you mean `session.intra_op.allow_spinning`?",
        ),
        (
            MODEL + "devices: [{name: d, options: {session: {session.disable_prepacking: 'yes'}}}]",
            'must be "0" or "1"',
        ),
        (MODEL + "gates: {peak_memroy: 0.1}", "did you mean `peak_memory`?"),
        (MODEL + "gates: {peak_memory: 5%}", "gates.peak_memory: must be a fraction"),
        (MODEL + "gates: {throughput: 5}", "gates.throughput: must be a fraction"),
        (MODEL + "gates: [peak_memory]", "must map each metric to its threshold"),
        ("models: [{id: a/b, scenarios: [concurent]}]", "did you mean `concurrent`?"),
        ("models: [{id: a/b, scenarios: [server]}]", "qps: this key is required"),
        ("models: [{id: a/b, scenarios: [{name: server, qps: 0}]}]", "nearest valid value is 0.1"),
        ("models: [{id: a/b, scenarios: [mixed_shapes]}]", "two or more `shapes`"),
        (
            MODEL + "waivers: [{model: bert, up_to: 0.15, until: 2030-01-01, reason: r}]",
            "1.15 for 15%",
        ),
        (MODEL + "waivers: [{model: bert, up_to: 2, until: soon, reason: r}]", "must be a date"),
        (
            MODEL + "waivers: [{model: bert, up_to: 2, until: 2030-01-01}]",
            "reason: this key is req",
        ),
        (MODEL + "branches: [{name: a, device_settings: {cpus: {}}}]", "did you mean `cpu`?"),
        (
            MODEL + "branches: [{name: a, device_settings: {cpu: {options: {fusoin: false}}}}]",
            "device_settings.cpu.options.fusoin: unknown key; did you mean `fusion`?",
        ),
        (MODEL + "branches: [{name: a, models: {bert: {tolerance: 1}}}]", "unknown key"),
        ("models: [{factory: ranker/bench.py}]", "write it as package.module:function"),
        ("models: [{factory: 'a:b', shapes: {batch: 2}}]", "does not apply to a `factory`"),
        ("timing: {}", "models: this key is required"),
        (MODEL + "timing: {budget: 3}", "timing.budget: unknown key; did you mean `budget_s`?"),
        (MODEL + "timing: {threshold: 2%}", "must be a fraction, such as 0.02"),
        (MODEL + "timing: {threshold: 2}", "must be a fraction, such as 0.02"),
        (
            "models: [{id: a/bert}, {id: b/bert}]",
            "two entries are named `bert`; give each a `name`",
        ),
        (MODEL + "branches: [{name: a}, {name: a}]", "branches: two entries are named `a`"),
        (MODEL + "branches: [{name: a, models: {brt: {}}}]", "did you mean `bert`?"),
        (MODEL + "branches: [{name: a, models: {bert: {opst: 1}}}]", "did you mean `opset`?"),
        (MODEL + "branches: [{name: a, devices: [cpus]}]", "did you mean `cpu`?"),
        (
            MODEL + "branches: [{name: a, git: {url: u, ref: 1.20}}]",
            "branches[0].git.ref: YAML read this as 1.2, not as text; put it in quotes",
        ),
        (MODEL + "branches: [{name: a, git: {uri: u, ref: r}}]", "did you mean `url`?"),
        (MODEL + "branches: [{name: a, pip: onnxruntime}]", "branches[0].pip: must be a list"),
        (MODEL + "branches: [{name: a, pip: [onnxruntime=1.2]}]", "write name==version"),
        (MODEL + "branches: [{name: a, pip: ['-r x']}]", "is not a requirement"),
        (MODEL + "branches: [{name: a, python: /no/python}]", "is not a program"),
        (MODEL + "branches: [{name: a, python: sh, pip: [x]}]", "cannot go with `pip`"),
        (MODEL + "devices: [{name: a, runtime: onnxrunime}]", "did you mean `onnxruntime`?"),
        (MODEL + "devices: [{name: a, threads: true}]", "devices[0].threads"),
        (
            "models: [{id: a/b, shapes: [{batch: 0}]}]",
            "models[0].shapes[0].batch: input should be greater than 0",
        ),
        ("models: [{id: a/b, shapes: [{seqence: 8}]}]", "did you mean `sequence`?"),
        ("models: [{id: a/b, shapes: [{batch: 1}, {sequence: 128}]}]", "b1_s128 is listed twice"),
        ("models: [{id: grph.onnx}]", "grph.onnx does not exist; did you mean `graph.onnx`?"),
        ("models: [{id: graph.onnx, attention: sdpa}]", "does not apply to a ready .onnx"),
        (MODEL + "branches: [{name: a, models: {bert: {id: ./gone}}}]", "gone does not exist"),
        ("models: [{id: 'suite:vison'}]", "did you mean `suite:vision`?"),
        ("models: [{id: a/b, inputs: x.npz}]", "use `input_file`"),
        ("models: [{id: a/b, input_file: graph.onnx}]", "must end in .npz or .txt"),
        (
            "models: [{id: a/b, shapes: {batch: [1, 0]}}]",
            "shapes[1].batch: input should be greater",
        ),
        ("models: [{id: a/b, shapes: {batch: 99999, sequence: 99999}}]", "past the limit of 1,073"),
        (f"models: [{{id: a/b, shapes: {{batch: {MANY}, sequence: {MANY}}}}}]", "limit of 20,000"),
        (
            f"models: [{{id: 'suite:bert', shapes: {{batch: {MANY}, sequence: {MANY[:60]}}}}}]",
            "23,880",
        ),
        (MODEL + "devices: [{name: a, runtime: openvino, target: cuda}]", "choose from: cpu"),
        (MODEL + "devices: [{name: a, precision: fp16}]", "no `fp16` on cpu; choose from: fp32"),
        (MODEL + "devices: [{name: a, options: {mode: eager}}]", "onnxruntime's options are"),
        (MODEL + "devices: [{name: a, resources: {partition: a}}]", "mean `slurm_partition`?"),
        (MODEL + "quality: {mode: seq-mean-token}", "did you mean `seq-mean-token-sum`?"),
        ("models: [org/bert]", "models[0]: must be a mapping"),
    ],
    ids=lambda value: value[-40:],
)
def test_an_error_names_the_key_and_the_fix(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "graph.onnx").touch()
    with pytest.raises(ConfigError) as error:
        validate(yaml.safe_load(text))
    assert message in str(error.value)


def test_what_yaml_makes_of_ordinary_typing_is_understood():
    config = validate(yaml.safe_load(MODEL + "branches:\ndevices: [{name: a, tolerance: 1e-3}]"))
    assert [branch.name for branch in config.branches] == ["stock"]
    assert config.devices[0].tolerance == 0.001


def test_an_override_can_name_a_family_and_a_name_wins():
    models = [{"id": f"org/{name}", "family": "bert"} for name in ("base", "large")]
    overrides = {"large": {"opset": 17}, "bert": {"opset": 16}}
    config = validate(
        {"models": [*models, {"id": "org/vit"}], "branches": [{"name": "a", "models": overrides}]}
    )
    assert [model.opset for model in config.models_of(config.branches[0])] == [16, 17, None]


def test_the_catalog_fills_in_names_suites_and_grids():
    grid = {"batch": [1, 8], "sequence": [32, 128]}
    entries = [{"id": "suite:bert", "shapes": grid}, {"id": "minilm"}]
    base, large, minilm = validate({"models": entries}).models
    assert (base.name, base.id, base.opset) == (
        "bert-base-cased",
        "google-bert/bert-base-cased",
        18,
    )
    assert (large.family, large.opset, minilm.name) == ("bert", 18, "minilm")
    assert [tuple(shape.values()) for shape in large.shapes] == [
        (1, 32),
        (1, 128),
        (8, 32),
        (8, 128),
    ]
    [own] = validate({"models": [{"id": base.id, "opset": 16}]}).models
    assert (own.name, own.family, own.opset) == (base.name, "bert", 16)
    for suite in catalog()["suites"]:
        assert all(
            "/" in model.id for model in validate({"models": [{"id": f"suite:{suite}"}]}).models
        )


def test_the_stored_schema_is_current():
    assert (ROOT / "config/schema.json").read_text() == schema_text() + "\n", "run `make schema`"
