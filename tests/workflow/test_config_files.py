import pytest

from paceline.config.files import read_config
from paceline.prepare.lock import Lock
from paceline.support.errors import PacelineError

CLEAN = "models:\n  - id: a/b\n    name: é\n"
NESTED_ALIASES = "k0: &k0 x\n" + "".join(
    f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    "saved",
    [CLEAN.encode("utf-8-sig"), CLEAN.replace("\n", "\r\n").encode(), f"\n{CLEAN}\n".encode()],
)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(tmp_path, saved):
    (tmp_path / "c.yaml").write_bytes(saved)
    assert read_config(tmp_path / "c.yaml") == {"models": [{"id": "a/b", "name": "é"}]}


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (b"models:\n\t- id: a\n", "line 2.*not tabs"),
        (b"models: []\ntiming: {}\nmodels: []\n", "line 3: `models` is given twice"),
        (CLEAN.replace("id: ", "id:\xa0").encode(), "no-break spaces"),
        (b"", "must hold keys"),
        (b"a: &a [*a]\n", "hold themselves"),
        (NESTED_ALIASES.encode(), "stand for more than 1,000,000 values"),
    ],
)
def test_an_unreadable_file_names_the_cause(tmp_path, saved, message):
    (tmp_path / "c.yaml").write_bytes(saved)
    with pytest.raises(PacelineError, match=message):
        read_config(tmp_path / "c.yaml")


def test_a_bad_config_stops_the_run_before_any_job(folder):
    done = folder.configure([{"id": "a/b", "opest": 18}]).run(status=1)
    assert "models[0].opest: unknown key; did you mean `opset`?" in done.err
    assert not (folder.path / "results").exists()


@pytest.mark.parametrize("text", ["<<<<<<< HEAD\n{}", '{"format": 2}'])
def test_a_lock_that_cannot_be_read_is_left_alone(tmp_path, text):
    path = tmp_path / "paceline.lock"
    path.write_text(text)
    with pytest.raises(PacelineError, match="damaged, or from a newer"):
        Lock(path=path)
    assert path.read_text() == text
