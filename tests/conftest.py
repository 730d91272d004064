import pytest
from hypothesis import settings

from tests.projects import Folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Shared, so that each environment is installed once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def folder(tmp_path, cache):
    return Folder(tmp_path / "my project", cache)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    import torch
    import transformers

    path = tmp_path_factory.mktemp("models") / "tiny-bert"
    letters = [chr(code) for code in range(ord("a"), ord("z") + 1)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=64,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(path)
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(path)
    return path
