"""Quality on the user's own labelled records."""

import json
import random

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

from paceline.analysis.task_quality import built_in_score, paired
from paceline.config.evaluation import Evaluate
from paceline.config.validation import ConfigError, validate
from paceline.gate.objections import decide
from paceline.judge.predictions import Labels
from paceline.kinds.checkpoint.tasks import load_task
from paceline.plan.stages import STAGES
from paceline.plugins.requests import Source
from paceline.prepare.models.labelled import read_labelled
from paceline.store.records import LabelledRecords
from paceline.support.errors import PacelineError
from tests import direct, tiny_models
from tests.browser import picture_of_first_cell

ACCURACY = built_in_score("accuracy", 2)
NAMES = ["NEGATIVE", "POSITIVE"]
OWN = (
    "def missed(labels, found):\n    return -((labels == 'positive') & (found != labels)).mean()\n"
)


def test_the_interval_covers_the_truth_when_few_predictions_change():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        labels = rng.integers(2, size=40)
        found = np.where(rng.random(40) < 0.05, 1 - labels, labels)
        pair = paired(lambda a, b: np.mean(a == b), labels, found, labels, 0.95)
        covered += pair.low <= -0.05 <= pair.high
    assert covered >= 190


@pytest.mark.parametrize(
    ("count", "lost", "verdict", "holds"),
    [
        (20, 0, "inconclusive", False),
        (400, 0, "same", True),
        (300, 2, "inconclusive", True),
        (300, 6, "worse", False),
    ],
)
def test_a_drop_must_be_ruled_out(count, lost, verdict, holds):
    labels = np.arange(count) % 2
    found = np.where(np.arange(count) < lost, 1 - labels, labels)
    pair = paired(ACCURACY, labels, found, labels, 0.95)
    assert (pair.verdict(0.01), pair.holds(0.01, 0.05)) == (verdict, holds)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_each_format_gives_the_same_records(tmp_path, ending):
    frame = pd.DataFrame({"Sentence": ["a, b", "NA"], "other": [None, 2], "label": [1, 0]})
    path = tmp_path / f"dev.{ending}"
    if ending == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{ending}")(path)
    found = read_labelled(path, ["sentence"], "label")
    assert [record[1:] for record in found] == [(["a, b"], "1"), (["NA"], "0")]
    with pytest.raises(PacelineError, match=r"(?i)`text` and `label`.*sentence|sentence.*`text`"):
        read_labelled(path, ["text"], "label")


def labels_of(written, **keys):
    records = LabelledRecords(lines=[2, 3], labels=written, rows=[])
    return Labels(records, Evaluate(data="dev.csv", **keys), NAMES).classes.tolist()


@pytest.mark.parametrize(
    "written", [["1", "0"], ["1.0", "0.0"], ["positive", "Negative"], ["TRUE", "False"]]
)
def test_labels_are_names_or_numbers(written):
    assert labels_of(written) == [1, 0]


def test_labels_that_the_model_lacks_are_named():
    with pytest.raises(PacelineError, match="line 3: the label '2' is none of NEGATIVE, POSITIVE"):
        labels_of(["1", "2"])
    assert labels_of(["2", "1"], labels=["1", "2"]) == [1, 0]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"data": "none.csv"}, "none.csv does not exist"),
        ({"metrics": ["acuracy"]}, "did you mean `accuracy`"),
        ({"metrics": ["team.scores:recall"]}, "team/scores.py does not exist"),
        ({"threshold": 1}, "such as 0.01 for one point"),
    ],
)
def test_a_mistake_in_the_config_is_named(keys, said):
    with pytest.raises(ConfigError, match=said):
        validate({"models": [{"id": "a/b", "evaluate": {"data": "dev.csv"} | keys}]})


def test_a_text_file_has_one_record_a_line(tiny_bert):
    task = load_task("feature-extraction", tiny_bert, Source(""))
    task.lines = ["a b", "c d e f g h i j k"]
    inputs = task.inputs({"batch": 3, "sequence": 8})
    texts = task.tokenizer.batch_decode(inputs["input_ids"], skip_special_tokens=True)
    assert texts == ["a b", "c d e f g h", "a b"]
    assert inputs["attention_mask"].sum(axis=1).tolist() == [4, 8, 4]


def test_other_records_are_scored_again_and_other_limits_are_not(folder, tiny):
    model = tiny("classifier")

    def jobs(content="text,label\na,0\n", **keys):
        (folder.path / "dev.csv").write_text(content)
        models = [model | {"evaluate": {"data": "dev.csv", **keys}}]
        return set(direct.build(folder, models, STAGES).plan.jobs)

    usual = jobs()
    assert jobs(threshold=0.1, margin=0.3, metrics=["f1"], labels=["a", "b"]) == usual
    columns = ({key: "other"} for key in ("text", "text_pair", "label"))
    for change in ({"content": "text,label\nbb,1\n"}, {"pooling": "cls"}, *columns):
        assert {stage for stage, _ in jobs(**change) - usual} == {"records", "evaluate"}


def classifier(folder):
    """Save a tiny classifier, a copy with its labels swapped, and records that it gets right."""
    rng, model = random.Random(0), tiny_models.build("classifier")
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        tiny_models.save("", folder / "m", model)
    )
    texts = [" ".join(rng.choices(tiny_models.LETTERS, k=rng.randint(2, 9))) for _ in range(300)]
    with torch.no_grad():
        odds = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.diff()[:, 0]
        model.classifier.bias[1] -= odds.median()
    odds -= odds.median()
    for name, names in (("m", NAMES), ("swapped", NAMES[::-1])):
        model.config.id2label = dict(enumerate(names))
        tiny_models.save("", folder / name, model)
    clear = (
        (text, odd) for text, odd in zip(texts, odds, strict=True) if abs(odd) > odds.std() / 3
    )
    lines = (json.dumps({"text": t, "label": NAMES[int(odd > 0)].lower()}) for t, odd in clear)
    (folder / "dev.jsonl").write_text("\n".join(lines))


@pytest.mark.long
def test_int8_is_judged_by_its_task_at_any_batch_and_swapped_labels_block(folder):
    classifier(folder.path)
    (folder.path / "own.py").write_text(OWN)
    evaluate = {"data": "dev.jsonl", "metrics": ["accuracy", "f1", "own:missed"]}
    model = {"id": "m", "shapes": {"batch": [1, 40], "sequence": 12}, "evaluate": evaluate}
    branches = [{"name": "main"}, {"name": "pr", "models": {"m": {"id": "swapped"}}}]
    devices = [{"name": "int8", "precision": "int8"}]
    result = direct.run(folder, [model], ("profile",), branches=branches, devices=devices)
    one, forty, *swapped = result.cells
    assert [cell.summary.status for cell in result.cells] == ["ok"] * 2 + ["inaccurate"] * 2
    assert [(row.metric, row.value, row.ci_low) for row in one.evaluation] == [
        (row.metric, row.value, row.ci_low) for row in forty.evaluation
    ]
    assert one.evaluation[0].value > 0.97
    assert "it gives negative for positive" in swapped[0].summary.reason
    kinds = {objection.kind for objection in decide(result).objections if objection.branch == "pr"}
    assert {"worse accuracy", "worse f1", "worse own:missed"} <= kinds
    assert {row["line"] for row in folder.table("predictions")} >= {"1", "100"}
    blocking = {row["metric"] for row in folder.table("metrics") if row["blocks"] == "true"}
    assert blocking >= set(evaluate["metrics"])
    assert "accuracy against main: worse" in picture_of_first_cell(folder, "Task quality")


@pytest.mark.long
def test_embeddings_of_a_fixed_shape_rank_as_the_source_does_but_few_records_block(
    folder, tiny_bert
):
    rows = [
        f"{a} {b} c,{b} d,{n % 5}"
        for n, (a, b) in enumerate(zip("abcdefghij", "klmnopqrst", strict=True))
    ]
    (folder.path / "pairs.csv").write_text("\n".join(["one,other,score", *rows]))
    evaluate = {"data": "pairs.csv", "text": "one", "text_pair": "other", "label": "score"}
    model = {"id": str(tiny_bert), "shapes": [{"batch": 3, "sequence": 8}], "dynamic_axes": []}
    model["evaluate"] = evaluate | {"metrics": ["spearman"]}
    result = direct.run(folder, [model], ("profile",))
    [row], [objection] = result.cells[0].evaluation, decide(result).objections
    assert (row.difference, row.changed) == (0, 0)
    assert "10 records are too few to rule out a drop of 0.05" in objection.message
