"""A tiny model of each family, from its folder alone to a verified cell."""

import json

import numpy as np
import pytest
import torch
from transformers.modeling_outputs import BaseModelOutput

from paceline.kinds.checkpoint.declared import declared
from paceline.support.arrays import load_arrays
from tests import direct, graphs, tiny_models
from tests.marks import long_but_for
from tests.projects import HASTY

TASKS = {
    "bert": ("feature-extraction", "b2_s12"),
    "masked": ("fill-mask", "b2_s12"),
    "classifier": ("text-classification", "b2_s12"),
    "tagger": ("token-classification", "b2_s12"),
    "answerer": ("question-answering", "b2_s12"),
    "vit": ("image-classification", "b2"),
    "dinov2": ("image-feature-extraction", "b2"),
    "resnet": ("image-classification", "b2"),
    "detector": ("object-detection", "b2"),
    "whisper": ("audio-feature-extraction", "b2"),
    "wav2vec2": ("audio-ctc", "b2"),
    "t5": ("text2text-generation", "b2_s12"),
    "clip": ("zero-shot-image-classification", "b2_s12"),
    "segmenter": ("image-segmentation", "b2"),
    "gpt2": ("text-generation", "b2_s12_n4_decode"),
    "llama": ("text-generation", "b2_s12_n4_decode"),
}


def stored(project, stage, name):
    [job] = (job for job in project.plan.jobs.values() if job.stage == stage)
    return load_arrays(project.store.artifact(job).home / name)


@pytest.mark.parametrize("name", long_but_for(tiny_models.MODELS, "bert", "gpt2"))
def test_each_family_is_inferred_exported_and_verified(folder, tiny, name):
    task, shape = TASKS[name]
    # Another batch than the one that exports trace.
    cells = direct.verified(
        folder, [tiny(name, shapes={"batch": [2, 5], "sequence": 12, "new_tokens": 4})]
    )
    assert declared(json.loads(folder.read(f"{name}/config.json"))).task == task
    assert (name, shape, "cpu") in cells
    generates = name in ("gpt2", "llama", "t5", "whisper")
    assert sum(label.endswith("decode") for _, label, _ in cells) == 2 * generates
    for (_, label, _), facts in cells.items():
        assert not isinstance(facts, str), facts
        assert 0 < facts.rel_error < 1e-4
        assert bool(tokens := facts.distributions) == label.endswith(("prefill", "decode"))
        assert not tokens or (tokens.same_top, tokens.kl_divergence < 1e-8) == (
            tokens.positions,
            True,
        )


def test_an_encoder_decoder_is_fed_the_tokens_of_transformers_own_generate(folder, tiny):
    project = direct.build(folder, [tiny("t5", scenarios=["decode"])], skip=direct.AFTER_INPUTS)
    fed = {n: torch.from_numpy(a) for n, a in stored(project, "inputs", "inputs.npz").items()}
    encoded = BaseModelOutput(last_hidden_state=fed["encoder_hidden_states"])
    own = tiny_models.build("t5").generate(
        encoder_outputs=encoded,
        attention_mask=fed["attention_mask"],
        max_new_tokens=4,
        eos_token_id=None,
        decoder_start_token_id=0,
    )
    assert own[:, 1:].tolist() == fed["next_tokens"].tolist()


@pytest.mark.long
def test_a_timm_model_verifies_with_no_timm_on_the_host(folder):
    config = {"architecture": "test_resnet", "num_classes": 5}
    config["pretrained_cfg"] = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}
    (folder.path / "net").mkdir()
    (folder.path / "net/config.json").write_text(json.dumps(config))
    folder.configure([{"id": "./net", "weights": "random"}]).run()
    [row] = folder.table("summary")
    assert (row["status"], row["task"]) == ("ok", "image-classification")


def test_the_tokens_that_decoding_is_fed_are_those_of_transformers_own_generate(folder, tiny):
    project = direct.build(folder, [tiny("llama")], skip=direct.AFTER_INPUTS)
    fed = {n: torch.from_numpy(a) for n, a in stored(project, "inputs", "inputs.npz").items()}
    assert not fed["attention_mask"].all()
    prompt = {name: fed[name] for name in ("input_ids", "attention_mask")}
    own = tiny_models.build("llama").generate(**prompt, max_new_tokens=4, eos_token_id=None)
    assert own[:, -4:].tolist() == fed["next_tokens"].tolist()


@pytest.mark.long
def test_phases_have_verdicts_of_their_own_and_a_damaged_model_fails_the_gate(folder, tiny):
    damaged = tiny_models.build("gpt2")
    damaged.transformer.ln_f.weight.data *= 3
    tiny_models.save("gpt2", folder.path / "damaged", damaged)
    rows = [{"prompt": "abc de", "completion": " fgh"}, {"text": "ij"}]
    (folder.path / "d.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = direct.run(
        folder,
        [tiny("gpt2")],
        branches=[{"name": "a"}, {"name": "b", "models": {"gpt2": {"id": "damaged"}}}],
        quality={"data": "d.jsonl", "mode": "seq-mean-token-sum"},
        timing=HASTY,
    )
    cells = {(cell.summary.branch, cell.summary.phase): cell for cell in result.cells}
    prefill, decode = (cells["a", phase].summary for phase in ("prefill", "decode"))
    assert (prefill.status, prefill.ttft_ms, prefill.tpot_ms) == ("ok", prefill.p50_ms, None)
    assert decode.tpot_ms == decode.p50_ms
    assert decode.tokens_per_s == pytest.approx(2000 / decode.mean_ms)
    assert cells["a", "decode"].operators
    assert [row["shape"][-7:] for row in folder.table("comparison")] == ["prefill", "_decode"]

    wrong = cells["b", "decode"].summary
    assert (wrong.status, wrong.rel_error < 1e-4) == ("inaccurate", True)
    assert "the seq-mean-token-sum loss is" in wrong.reason
    quality = folder.table("quality", "branch", "mode")
    mean, summed = quality["a", "token-mean"], quality["a", "seq-mean-token-sum"]
    # Three letters of the completion; then two letters and the end mark. No prompt is scored.
    assert (len(quality), mean["tokens"]) == (10, "6")
    assert float(mean["loss"]) == pytest.approx(float(mean["reference_loss"]), rel=1e-4)
    assert float(summed["loss"]) == pytest.approx(3 * float(mean["loss"]), rel=1e-4)
    assert float(mean["perplexity"]) == pytest.approx(np.exp(float(mean["loss"])), rel=1e-4)


def test_random_weights_need_only_a_config_and_the_report_says_so(folder):
    tiny_models.build("vit").config.save_pretrained(folder.path / "vit")
    [cell] = direct.run(folder, [{"id": "vit", "weights": "random"}]).cells
    assert (cell.summary.status, cell.provenance.recipe["weights"]) == ("ok", "random")
    assert "its weights are random" in folder.read("results/report.md")


def test_sizes_can_be_fixed_in_the_export_or_refused(folder, tiny):
    models = [
        tiny("resnet", shapes=[{"height": 40, "width": 24}], dynamic_axes=[]),
        tiny("whisper", shapes=[{"samples": 99}], scenarios=["single"]),
        tiny("gpt2", shapes=[{"sequence": 60}]),
        tiny("vit", task="fill-mask"),
    ]
    resnet, whisper, prefill, _, vit = direct.verified(folder, models).items()
    assert (resnet[0][1], resnet[1].rel_error < 1e-4) == ("b1_height=40_width=24", True)
    assert "remove `samples`" in whisper[1]
    assert "sequence 76 is past the model's limit of 64" in prefill[1]
    assert "AutoModelForMaskedLM" in vit[1]


def test_a_users_text_or_arrays_become_the_inputs_and_a_missing_array_is_named(folder, tiny):
    (folder.path / "mine.txt").write_text("\ufeffzz zz\r\n")
    project = direct.build(folder, [tiny("bert", input_file="mine.txt")], skip=direct.AFTER_INPUTS)
    ids = stored(project, "inputs", "inputs.npz")["input_ids"]
    assert [tiny_models.WORDS[n] for n in ids[0] if n] == ["[CLS]", *["z", "##z"] * 2, "[SEP]"]

    np.savez(folder.path / "ids.npz", input_ids=ids.astype("i4"), attention_mask=ids > 0)
    np.savez(folder.path / "x.npz", x=np.ones((3, 8)))
    names = ["input_ids", "attention_mask"]
    graph = graphs.unary(folder.path / "g.onnx", dims=("N", 8))
    models = [
        {"id": "bert", "input_file": "ids.npz", "inputs": names},
        {"id": "bert", "name": "short of one", "input_file": "ids.npz"},
        {"id": graph, "input_file": "x.npz"},
    ]
    cells = direct.verified(folder, models)
    assert cells["bert", "b2_s12", "cpu"].rel_error < 1e-4
    assert "ids.npz lacks token_type_ids" in cells["short of one", "b2_s12", "cpu"]
    assert cells["g", "b3", "cpu"].rel_error == 0
