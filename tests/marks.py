import pytest


def long_but_for(values, *quick):
    """Give a test's parameters, of which `make test` runs only the quick ones."""
    assert set(quick) <= set(values)
    return [pytest.param(each, marks=[] if each in quick else pytest.mark.long) for each in values]
