"""A branch's weights must match the baseline's wherever no check reaches them."""

import contextlib
import json
import shutil

import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from onnx import TensorProto as Type
from onnx import helper
from onnx.helper import make_node as node
from onnx.numpy_helper import from_array
from safetensors.torch import load_file, save_file

from paceline.analysis.weights import Weight, unchecked
from paceline.judge.collect import collect
from paceline.kinds._torch.reads import traced
from paceline.support.arrays import load_arrays, save_arrays
from paceline.workflow import runner
from tests import direct, graphs, tiny_models
from tests.graphs import tensor

WORDS = "embeddings.word_embeddings.weight"
# The tokenizer never gives this token, which is [MASK].
UNUSED = 4
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((2000, 32), "f")
MATRIX, OTHER = RANDOM.standard_normal((2, 32, 32), "f")
IDS = np.arange(16).reshape(2, 8)


def project_of(folder, model, overrides, skip=("export", "environment", "compile", "verify")):
    """Each override is a branch. By default only the jobs that the comparison needs are run."""
    branches = [{"name": name, "models": {"m": each}} for name, each in overrides.items()]
    skip = (*skip, "heat", "profile", "corpus", "quality")
    branches.insert(0, {"name": "main"})
    return direct.build(folder, [model | {"name": "m"}], skip, branches=branches)


def differences(folder, project, tolerance=1e-4):
    found = {}
    with contextlib.chdir(folder.path):
        for cell in (cell for cell in project.plan.cells if cell.weights):
            outcome = project.store.artifact(cell.weights).outcome
            assert not outcome.failure, outcome.failure
            errors = outcome.facts["unchecked"].items()
            found[cell.branch.name] = [name for name, error in errors if float(error) > tolerance]
    return found


def reported(folder, project):
    with contextlib.chdir(folder.path):
        return {c.summary.branch: c.unchecked for c in collect(project).cells}


def edited(folder, model, name, edit, file="model.safetensors"):
    """Copy a checkpoint, with what `edit` makes of its tensors."""
    target = shutil.copytree(folder.path / model["id"], folder.path / name)
    tensors = load_file(folder.path / model["id"] / "model.safetensors")
    tensors = {key: value.clone() for key, value in edit(tensors).items()}
    (target / "model.safetensors").unlink()
    save_file(tensors, target / file) if "safe" in file else torch.save(tensors, target / file)
    return {"id": f"./{name}"}


def scrambled(key, row=slice(None)):
    def edit(tensors):
        values = tensors[key].clone()
        values[row] = values[row].flip(-1)
        return tensors | {key: values}

    return edit


def without(part):
    return lambda tensors: {key: value for key, value in tensors.items() if part not in key}


def rounded(values, levels=7):
    step = values.abs().amax(-1, keepdim=True).clamp(min=1e-9) / levels
    return (values / step).round() * step


def test_a_change_to_a_part_that_no_input_reaches_is_named(folder, tiny):
    model, head = tiny("masked", task="feature-extraction"), "lm_head.dense.weight"
    positions = "embeddings.position_embeddings.weight"
    edits = {
        "head": scrambled(head),
        "token": scrambled(f"roberta.{WORDS}", UNUSED),
        "position": scrambled(f"roberta.{positions}", 50),
        "dropped": without(head),
        "added": lambda tensors: tensors | {"extra.weight": torch.rand(3, 32)},
        "untied": lambda t: t | {"lm_head.decoder.weight": t[f"roberta.{WORDS}"].flip(0)},
        "hidden": lambda tensors: scrambled(head)({k: rounded(v) for k, v in tensors.items()}),
    }
    overrides = {name: edited(folder, model, name, edit) for name, edit in edits.items()}
    overrides["pickled"] = edited(folder, model, "pickled", edits["head"], "pytorch_model.bin")
    assert differences(folder, project_of(folder, model, overrides)) == {
        **{name: [head] for name in ("head", "dropped", "hidden", "pickled")},
        "token": [f"row {UNUSED} of {WORDS}"],
        "position": [f"row 50 of {positions}"],
        "added": ["extra.weight"],
        "untied": ["lm_head.decoder.weight"],
    }


def test_the_same_weights_saved_in_another_way_or_rounded_are_no_change(folder, tiny):
    def as_of_old(tensors):
        ends = {"Norm.weight": "Norm.gamma", "Norm.bias": "Norm.beta"}
        for new, old in ends.items():
            tensors = {key.replace(new, old): value for key, value in reversed(tensors.items())}
        return tensors | {
            "roberta.embeddings.position_ids": torch.arange(64)[None],
            "lm_head.decoder.weight": tensors[f"roberta.{WORDS}"],
            "lm_head.decoder.bias": tensors["lm_head.bias"],
            "roberta.encoder.layer.0.attention.bias": torch.ones(1, 1, 8, 8).tril(),
        }

    model = tiny("masked", task="feature-extraction")
    edits = {
        "bare": lambda tensors: {k.removeprefix("roberta."): v for k, v in tensors.items()},
        "half": lambda tensors: {key: value.bfloat16() for key, value in tensors.items()},
        "int4": lambda tensors: {key: rounded(value) for key, value in tensors.items()},
    }
    overrides = {name: edited(folder, model, name, edit) for name, edit in edits.items()}
    overrides["old"] = edited(folder, model, "old", as_of_old, "pytorch_model.bin")
    shards = shutil.copytree(folder.path / "masked", folder.path / "shards")
    (shards / "model.safetensors").unlink()
    tiny_models.build("masked").save_pretrained(shards, max_shard_size="20KB")
    overrides["shards"] = {"id": "./shards"}
    found = differences(folder, project_of(folder, model, overrides))
    assert found == {name: [] for name in overrides}


def test_a_weight_that_the_checkpoints_own_class_discards_may_be_dropped(folder, tiny):
    model, key = (
        tiny("t5"),
        "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
    )
    old = edited(folder, model, "old", lambda tensors: tensors | {key: torch.rand(32, 8)})
    project = project_of(folder, model | old, {"pr": {"id": "./t5"}})
    assert differences(folder, project) == {"pr": []}


def test_a_sliced_list_of_positions_is_not_taken_for_a_tables_zero_points():
    reached, steps = np.arange(len(TABLE)) < 8, (TABLE * 25 + 128).round().astype("u1")
    positions = Weight("positions", np.arange(len(TABLE))[:, None], reached)
    old, new = ([Weight("table", values, reached), positions] for values in (TABLE, steps))
    assert not unchecked(old, new, False)


def test_the_same_model_or_one_that_may_differ_gets_no_job(folder, tiny):
    model = tiny("bert")
    meant = edited(folder, model, "meant", scrambled(WORDS, UNUSED)) | {"may_differ": True}
    overrides = {"opset": {"opset": 17}, "task": {"task": "fill-mask"}, "meant": meant}
    project = project_of(folder, model, overrides, ("inputs", *direct.AFTER_INPUTS))
    assert "weights" not in {stage for stage, _ in project.plan.jobs}


def test_a_sentence_transformers_projection_counts(folder, tiny):
    model = tiny("bert")
    (folder.path / "bert/modules.json").write_text(json.dumps([{"path": ""}, {"path": "2_Dense"}]))
    (folder.path / "bert/2_Dense").mkdir()
    shutil.copytree(folder.path / "bert", folder.path / "other")
    for name, values in (("bert", MATRIX), ("other", OTHER)):
        file = folder.path / name / "2_Dense/model.safetensors"
        save_file({"linear.weight": torch.from_numpy(values)}, file)
    project = project_of(folder, model, {"pr": {"id": "./other"}})
    assert differences(folder, project) == {"pr": ["2_Dense/linear.weight"]}


@pytest.mark.parametrize("task", [None, "audio-feature-extraction"])
def test_a_decoder_is_reached_only_if_some_cell_generates(folder, tiny, task):
    model = tiny(
        "whisper", shapes=[{"batch": 1, "new_tokens": 4}], **{"task": task} if task else {}
    )
    hf.WhisperFeatureExtractor(chunk_length=1, hop_length=400).save_pretrained(
        folder.path / "whisper"
    )
    key = "decoder.layers.0.fc1.weight"
    overrides = {"pr": edited(folder, model, "pr", scrambled(f"model.{key}"))}
    assert differences(folder, project_of(folder, model, overrides)) == {"pr": [key] * bool(task)}


@pytest.mark.long
def test_a_decoders_steps_and_every_checked_set_of_inputs_count(folder, tiny):
    model, key = tiny("gpt2"), "transformer.wpe.weight"
    rows = {"last": 15, "past": 16}
    overrides = {name: edited(folder, model, name, scrambled(key, n)) for name, n in rows.items()}
    project = project_of(folder, model, overrides)
    assert differences(folder, project) == {"last": [], "past": ["row 16 of wpe.weight"]}

    compared = project.store.artifact(project.plan.cells[-1].weights)
    with contextlib.chdir(folder.path):
        # A set counts only if it has answers, and every precision is checked on it.
        for name, file, is_reached in (
            ("any-tokens", "expected.npz", False),
            ("shifted", "inputs.npz", False),
            ("shifted", "expected.npz", True),
        ):
            for truth in map(compared.need, compared.job.needs):
                arrays = load_arrays(truth.folder / "inputs.npz")
                arrays["next_tokens"] = np.tile(arrays["next_tokens"], 2)
                shutil.rmtree(longer := truth.folder / "sets" / name, ignore_errors=True)
                longer.mkdir(parents=True)
                for each in {"inputs.npz", file}:
                    save_arrays(longer / each, arrays)
            facts = runner.attempt(compared, 1, True, "").facts
            assert bool(facts["unchecked"]) != is_reached


def test_an_expert_that_no_token_is_routed_to_counts(folder):
    settings = tiny_models.MODELS["llama"][1] | {"num_local_experts": 32, "num_experts_per_tok": 1}
    torch.manual_seed(0)
    mixture = hf.MixtralForCausalLM(hf.MixtralConfig(**settings | {"num_hidden_layers": 1}))
    tiny_models.save("", folder.path / "mixture", mixture)
    model = {"id": "mixture", "shapes": [{"batch": 1, "sequence": 2, "new_tokens": 1}]}
    edit = lambda t: {k: v.flip(0) if ".w2." in k else v for k, v in t.items()}  # noqa: E731
    overrides = {"pr": edited(folder, model, "pr", edit)}
    overrides["same"] = edited(folder, model, "same", dict, "pytorch_model.bin")
    found = differences(folder, project_of(folder, model, overrides))
    assert found["same"] == []
    assert found["pr"]
    assert all(name.startswith("row ") and "experts" in name for name in found["pr"])


@pytest.mark.long
def test_may_differ_does_not_excuse_a_head_that_is_drawn_at_random(folder, tiny):
    model = tiny("classifier")
    lost = edited(folder, model, "lost", without("classifier.weight")) | {"may_differ": True}
    assert reported(folder, project_of(folder, model, {"pr": lost}, ())) == {
        "main": [],
        "pr": ["classifier.weight, which the branch's checkpoint lacks"],
    }


class Parts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.places = torch.nn.Embedding(20, 8), torch.nn.Parameter(torch.rand(1, 9, 8))
        self.used, self.dropped, self.idle = (torch.nn.Linear(8, 8) for _ in range(3))
        self.register_buffer("spare", torch.rand(8))

    def forward(self, ids):
        hidden = self.table(ids) + self.places[:, : len(ids)]
        self.dropped(hidden)
        hidden[0, ids > 99] += self.idle(hidden[0, ids > 99])
        return {"y": self.used(hidden)}


def test_a_modules_weight_is_reached_only_if_it_leads_to_an_output():
    def weights(module):
        return traced(module.state_dict(), [lambda: module(torch.tensor([3, 5]))])

    reached = {w.name: list(np.flatnonzero(w.reached)) for w in weights(Parts()) if w.reached.any()}
    whole = dict.fromkeys(["used.weight", "used.bias"], list(range(8)))  # noqa: RUF024
    assert reached == {"table.weight": [3, 5], "places": [0, 1], **whole}
    changed = Parts()
    changed.spare[2], changed.table.weight.data[7] = float("nan"), 0
    assert unchecked(weights(Parts()), weights(changed), True).keys() == {
        "spare",
        "row 7 of table.weight",
    }


FACTORY = """
import torch

def build():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Embedding(50, 8))
    module[0].weight.data[40] *= {}
    return module, dict(ids=torch.arange(8))
"""


@pytest.mark.long
def test_a_factorys_unused_row_counts(folder, monkeypatch):
    for name, factor in (("main", 1), ("pr", -1)):
        (folder.path / name).mkdir()
        (folder.path / name / "own.py").write_text(FACTORY.format(factor))
        (folder.path / name / "pyproject.toml").write_text('[project]\nname="own"\nversion="1"')
    branches = [{"name": name, "pip": [f"./{name}"]} for name in ("main", "pr")]
    project = direct.build(
        folder, [{"factory": "own:build"}], ("heat", "profile"), branches=branches
    )
    assert reported(folder, project) == {"main": [], "pr": ["row 40 of 0.weight"]}


def graph(folder, name, nodes, **weights):
    constants = [from_array(np.asarray(value), key) for key, value in weights.items()]
    ends = [tensor("ids", [2, 8], Type.INT64)], [tensor("y", [2, 8, 32])]
    made = graphs.model(nodes, *ends, constants, 21)
    made.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(made, folder.path / f"{name}.onnx")
    np.savez(folder.path / "ids.npz", ids=IDS)
    return {"id": f"{name}.onnx", "input_file": "ids.npz"}


def with_row(values, row=1042):
    values = values.copy()
    values[row] = values[row, ::-1]
    return values


def forms_of_a_table(table):
    """By name: the nodes and the weights of a graph that looks up the table."""
    scale, each = np.float32(np.abs(TABLE).max() / 127), np.abs(table).max(1, keepdims=True) / 127
    whole = {"t": (table / scale + 128).round().astype("u1"), "s": scale, "z": np.uint8(128)}
    blocks = {"t": (table / each + 128).round().astype("u1"), "s": each}
    rows, gather = {"t": (table / each).round().astype("i1"), "s": each}, ("Gather", ["t", "ids"])
    widened = node("Cast", ["g"], ["y"], to=Type.FLOAT)
    packed = {"domain": "com.microsoft", "block_size": 32, "bits": 8}
    scaled = [node("Cast", ["g"], ["f"], to=Type.FLOAT), node("Gather", ["s", "ids"], ["k"])]
    return {
        "renamed": ([node(*gather, ["y"])], {"t": table}),
        "constant": (
            [node("Constant", [], ["t"], value=from_array(table)), node(*gather, ["y"])],
            {},
        ),
        "half": ([node(*gather, ["g"]), widened], {"t": table.astype("f2")}),
        "folded": ([node(*gather, ["g"]), node("Add", ["g", "g"], ["y"])], {"t": table / 2}),
        "after": ([node(*gather, ["g"]), node("DequantizeLinear", ["g", "s", "z"], ["y"])], whole),
        "before": (
            [node("DequantizeLinear", ["q", "s", "z"], ["t"]), node(*gather, ["y"])],
            {"q" if key == "t" else key: value for key, value in whole.items()},
        ),
        "rows": ([node(*gather, ["g"]), *scaled, node("Mul", ["f", "k"], ["y"])], rows),
        "blocks": ([node("GatherBlockQuantized", ["t", "ids", "s"], ["y"], **packed)], blocks),
    }


@pytest.mark.parametrize("is_changed", [False, True])
@pytest.mark.long
def test_a_graphs_table_is_compared_in_any_form(folder, is_changed):
    model = graph(folder, "old", [node("Gather", ["words", "ids"], ["y"])], words=TABLE)
    forms = forms_of_a_table(with_row(TABLE) if is_changed else TABLE).items()
    overrides = {name: graph(folder, name, nodes, **weights) for name, (nodes, weights) in forms}
    found = differences(folder, project_of(folder, model, overrides, ("compile", "verify")))
    expected = {"row 1042 of t", "row 1042 of words"} if is_changed else set()
    assert {name: set(names) for name, names in found.items()} == dict.fromkeys(overrides, expected)


def branching(folder, name, taken=MATRIX, other=OTHER, table=TABLE, weight="w"):
    def branch(values):
        nodes = [node("Gather", ["t", "ids"], ["g"]), node("MatMul", ["g", weight], ["out"])]
        return helper.make_graph(
            nodes, "b", [], [tensor("out", None)], [from_array(values, weight)]
        )

    nodes = [node("ReduceMax", ["ids"], ["top"], keepdims=0), node("Less", ["top", "k"], ["c"])]
    nodes.append(node("If", ["c"], ["y"], then_branch=branch(taken), else_branch=branch(other)))
    return graph(folder, name, nodes, t=table, k=np.int64(99))


@pytest.mark.long
def test_a_branch_of_a_graph_that_is_not_taken_counts(folder):
    overrides = {
        "renamed": branching(folder, "renamed", weight="v"),
        "taken": branching(folder, "taken", taken=MATRIX * 2),
        "other": branching(folder, "other", other=MATRIX),
        "row": branching(folder, "row", table=with_row(TABLE)),
    }
    project = project_of(folder, branching(folder, "old"), overrides, ("compile", "verify"))
    found = differences(folder, project)
    assert found == {"renamed": [], "taken": [], "other": ["w"], "row": ["row 1042 of t"]}


@pytest.mark.long
def test_a_graphs_idle_expert_and_the_rest_of_a_sliced_table_count(folder):
    def routed(name, expert=MATRIX, places=TABLE[:64]):
        nodes = [
            node("Gather", ["t", "ids"], ["g"]),
            node("Shape", ["ids"], ["length"], start=1),
            node("Slice", ["places", "zero", "length"], ["p"]),
            node("Add", ["g", "p"], ["h"]),
            node("Greater", ["ids", "k"], ["is_rare"]),
            node("NonZero", ["is_rare"], ["where"]),
            node("Transpose", ["where"], ["at"]),
            node("GatherND", ["h", "at"], ["tokens"]),
            node("MatMul", ["tokens", "expert"], ["made"]),
            node("ScatterND", ["h", "at", "made"], ["y"]),
        ]
        return graph(folder, name, nodes, t=TABLE, k=99, zero=[0], expert=expert, places=places)

    overrides = {"expert": routed("e", OTHER), "place": routed("p", places=with_row(TABLE[:64], 8))}
    found = differences(folder, project_of(folder, routed("old"), overrides, ("compile", "verify")))
    assert found == {"expert": ["expert"], "place": ["row 8 of places"]}


def test_the_report_holds_a_difference_to_the_tolerance_and_a_failed_comparison_blocks(folder):
    nodes, table = [node("Gather", ["t", "ids"], ["y"])], TABLE.copy()
    table[1042] *= 1.01
    overrides = {"pr": graph(folder, "new", nodes, t=table)}
    for tolerance, names in ((1e-3, ["row 1042 of t"]), (0.05, [])):
        model = graph(folder, "old", nodes, t=TABLE) | {"tolerance": tolerance}
        project = project_of(folder, model, overrides, ())
        assert reported(folder, project) == {"main": [], "pr": names}
    shutil.rmtree(folder.path / "results/jobs/weights")
    assert "could not be compared" in reported(folder, project)["pr"][0]
