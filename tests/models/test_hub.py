"""The Hub's cache, as its client lays it out."""

import hashlib

import huggingface_hub
import pytest

from paceline.models import download, sources
from paceline.plan.config import Model
from paceline.plan.jobs import Source

COMMIT = "a" * 40


@pytest.mark.parametrize(
    ("content", "forced"), [(b"weights", [False]), (b"damaged", [False, True])]
)
def test_a_file_in_xet_storage_is_fetched_again_only_if_damaged(
    tmp_path, monkeypatch, content, forced
):
    (stored := tmp_path / ("f" * 64)).write_bytes(content)
    (blob := tmp_path / hashlib.sha256(b"weights").hexdigest()).symlink_to(stored)
    (link := tmp_path / "model.safetensors").symlink_to(blob)
    asked = []

    def fetch(*_, force_download, **__):
        asked.append(force_download)
        return link

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    assert download._fetch(Source("hub", COMMIT), link.name) == stored
    assert asked == forced


def test_with_no_network_a_cached_model_is_pinned_with_a_warning(tmp_path, monkeypatch, capsys):
    snapshot = tmp_path / f"models--org--m/snapshots/{COMMIT}"
    for folder in (snapshot, snapshot.parent.with_name("refs")):
        folder.mkdir(parents=True)
    (tmp_path / "models--org--m/refs/main").write_text(COMMIT)
    for name in ("config.json", "model.safetensors"):
        (snapshot / name).write_text("{}")

    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", unreachable)
    assert sources.pin_hub_model(Model(id="org/m")).commit == COMMIT
    assert "pinned to the cached commit" in capsys.readouterr().err
