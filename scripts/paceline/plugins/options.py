"""How a runtime or a scenario declares a key of the config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Option(NamedTuple):
    """Its type is that of its default: a bool, an int, a float, a str or a dict."""

    default: bool | int | float | str | dict[str, Any]
    description: str
    # For text: the only values that it may have.
    choices: tuple[str, ...] = ()
    # For a number: the least that it may be.
    least: float | None = None
    # For a dict: whether its values must all be text.
    holds_text: bool = False
    # For a scenario: the config must give it, so that the default only sets the type.
    is_required: bool = False


# A runtime for cards lists this as `device_id`, which is how Paceline tells cards apart.
DEVICE_ID = Option(0, "Which of the visible cards to use.", least=0)


def defaults_of(options: Mapping[str, Option]) -> dict[str, Any]:
    return {name: option.default for name, option in options.items()}
