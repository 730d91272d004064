"""GGUF files and the settings of llama.cpp, as far as they are checked before anything runs."""

import struct

import pytest

from paceline.config.validation import ConfigError, validate
from paceline.kinds.checkpoint.to_gguf import with_older_keys
from paceline.plugins import Refusal
from paceline.plugins.serving.gguf import read_header
from paceline.plugins.serving.vocabulary import Vocabulary


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def header(tokens=("a",), file_type=15):
    keys = [
        text("general.file_type") + struct.pack("<II", 4, file_type),
        text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, len(tokens)),
    ]
    tensor = text("output.weight") + struct.pack("<IQQIQ", 2, 32, 4, 8, 0)
    return b"GGUF" + struct.pack("<IQQ", 3, 1, 2) + b"".join([*keys, *map(text, tokens), tensor])


def test_a_header_is_read_whole_or_refused(tmp_path):
    (file := tmp_path / "m.gguf").write_bytes(whole := header())
    assert (read_header(file).precision, read_header(file).sizes) == ("q4_k_m", {8: 128})
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(Refusal, match=r"not a GGUF file|cut short"):
            read_header(file)
    file.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(Refusal, match="git lfs pull"):
        read_header(file)


@pytest.mark.parametrize(
    "tokens", [["caf", "\xc3", "\xa9", "\u0120au"], ["\u2581caf", "<0xC3>", "<0xA9>", "\u2581au"]]
)
def test_tokens_give_their_text_in_both_kinds_of_vocabulary(tmp_path, tokens):
    (file := tmp_path / "m.gguf").write_bytes(header(tokens))
    vocabulary = Vocabulary(str(file))
    assert vocabulary.text_of(range(4)) == "café au"
    assert [vocabulary.is_text(token) for token in range(4)] == [True, False, False, True]


def test_the_converter_gets_a_scaled_rope_as_it_knows_it():
    scaling = {"rope_type": "llama3", "factor": 8.0}
    older = with_older_keys({"text_config": {"rope_parameters": scaling | {"rope_theta": 5e5}}})
    assert {"rope_theta": 5e5, "rope_scaling": scaling}.items() <= older["text_config"].items()


@pytest.mark.parametrize(
    ("branch", "flags", "cause"),
    [
        ({}, {"flash-attn": False}, 'write "off" in quotes'),
        ({}, {"--threads": 8}, "the device's `threads` sets this"),
        ({}, {"host": "0.0.0.0"}, "Paceline sets this"),
        ({"conda": ["--channel=other"]}, {}, "write a package of conda-forge"),
        ({"conda": ["other::llama.cpp"]}, {}, "write a package of conda-forge"),
        ({"conda": ["llama.cpp"], "git": {"url": "u", "ref": "r"}}, {}, "remove one of the two"),
    ],
)
def test_settings_that_would_mislabel_a_cell_are_refused(branch, flags, cause):
    devices = [{"name": "d", "runtime": "llamacpp", "options": {"flags": flags}}]
    raw = {"models": [{"id": "org/m"}], "branches": [{"name": "b", **branch}], "devices": devices}
    with pytest.raises(ConfigError) as refusal:
        validate(raw)
    assert cause in str(refusal.value)
