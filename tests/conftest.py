import shutil

import pytest
from hypothesis import settings

from tests.projects import HASTY, Folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Shared, so that each environment is installed once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def tidy_cache(cache):
    """An environment with a test's own package serves no other test, and takes 200 MB."""
    before = set(cache.glob("environment/*/"))
    yield cache
    for made in set(cache.glob("environment/*/")) - before:
        if any(made.glob("venv/lib/*/site-packages/*.dist-info/direct_url.json")):
            shutil.rmtree(made)


@pytest.fixture
def folder(tmp_path, tidy_cache):
    return Folder(tmp_path / "my project", tidy_cache)


@pytest.fixture
def repository(tmp_path, tidy_cache):
    from tests.repositories import Repository

    return Repository(tmp_path / "my project", tidy_cache)


@pytest.fixture
def committed(repository):
    """A repository whose first commit has the graph m.onnx, and a config for it."""
    from tests import graphs

    graphs.unary(repository.path / "m.onnx")
    repository.commit(models=[{"id": "m.onnx"}], timing=HASTY)
    return repository


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests import tiny_models

    return tiny_models.save("bert", tmp_path_factory.mktemp("models") / "tiny-bert")


@pytest.fixture
def tiny(folder):
    """Saves a tiny model by its name, and gives its entry in a config."""
    from tests import tiny_models

    def entry(name, **fields):
        tiny_models.save(name, folder.path / name)
        return {"id": name, "shapes": [{"batch": 2, "sequence": 12, "new_tokens": 4}], **fields}

    return entry
