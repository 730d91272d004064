"""Turn the options that a plug-in declares into a section of the config."""

import functools
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StrictBool, create_model

from paceline.config.sections import Section, Text
from paceline.plugins import Option, Runtime, Scenario

Settings = dict[Text, str | StrictBool | int | float]


class Options(Section):
    """The options that the device's runtime declares."""

    # Unknown keys are kept, so that validation can name the plug-in that lacks them.
    model_config = ConfigDict(extra="allow")


@functools.cache
def options_section(plugin: Runtime | Scenario) -> type[Options]:
    fields: dict[str, Any] = {
        name: (_type_of(option), _field_of(option)) for name, option in plugin.options.items()
    }
    return create_model(f"{type(plugin).__name__}Options", __base__=Options, **fields)


def _field_of(option: Option) -> Any:
    return Field(... if option.is_required else option.default, description=option.description)


def _type_of(option: Option) -> Any:
    match option.default:
        case bool():
            return StrictBool
        case int():
            return Annotated[int, Field(strict=True, ge=option.least)]
        case float():
            return Annotated[float, Field(ge=option.least, allow_inf_nan=False)]
        case dict():
            return dict[Text, str] if option.holds_text else Settings
    return Literal[option.choices] if option.choices else Text
