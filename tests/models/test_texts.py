import pytest

from paceline.prepare.models.passages import Passage, read_passages
from paceline.support.errors import PacelineError

PASSAGES = [Passage("Café, then", " go\nhome"), Passage("b", "c")]
CSV = 'prompt,completion\n"Café, then"," go\nhome"\nb,c\n'
JSONL = '{"prompt": "Café, then", "completion": " go\\nhome"}\n{"prompt": "b", "completion": "c"}\n'


@pytest.mark.parametrize(("name", "clean"), [("d.csv", CSV), ("d.JSONL", JSONL)])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"\n\n{text}\n \n",
        lambda text: text.replace("prompt", "Prompt").replace("completion", " COMPLETION"),
        lambda text: text.rstrip(),
    ],
    ids=["clean", "BOM", "CRLF", "blank lines", "letter case", "no last line break"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, clean, save):
    (tmp_path / name).write_bytes(save(clean).encode())
    assert read_passages(tmp_path / name) == PASSAGES


def test_a_spreadsheets_semicolons_empty_rows_and_other_columns(tmp_path):
    (tmp_path / "d.csv").write_text("id;Text;\n1;a, b;\n;;\n")
    assert read_passages(tmp_path / "d.csv") == [Passage("", "a, b")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", b"sentence\na\n", "line 1: the header must name `text`"),
        ("d.csv", b"text\na\nb, c\n", "line 3: more cells than the header"),
        ("d.csv", b'text\na\n"b\nc\n', "line 3: .*quote left open"),
        ("d.csv", b"text,Text\na,b\n", "line 2: `text` is given twice"),
        ("d.csv", b"prompt,completion\na,\n", "line 2: it needs"),
        ("d.csv", "text\né".encode("cp1252"), "save it as UTF-8"),
        ("d.csv", b"text\n", "holds no text"),
        ("d.jsonl", b'{"text": "a"}\n\n{"text": "b"', "line 3: not one whole JSON object"),
        ("d.jsonl", b'{"text": "a"}\n```\n', "line 2: this code fence"),
        ("d.csv", b"```csv\ntext\na\n```\n\n", "line 4: this code fence"),
        ("d.jsonl", b'{"text": 3}', "line 1: `text` must be text"),
        ("d.jsonl", b'[{"text": "a"}]', "line 1: each line must be an object"),
    ],
)
def test_an_error_names_the_line_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PacelineError, match=message):
        read_passages(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        'prompt, completion\nHello, "a, b"\n',
        "sep=;\nprompt;completion\nHello;a, b\n",
        'Texts for the loss,\n\nprompt,completion\nHello,"a, b"\n',
    ],
)
def test_spaces_after_commas_a_stated_delimiter_and_a_title_are_no_text(tmp_path, content):
    (tmp_path / "d.csv").write_text(content)
    assert read_passages(tmp_path / "d.csv") == [Passage("Hello", "a, b")]
