"""What every section of the config has in common."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from paceline.plugins.loading import Plugins, built_in

Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00-\x1f]*$")]
Commands = list[Annotated[str, Field(min_length=1)]]
Count = Annotated[int, Field(strict=True, gt=0)]
# These are not strict, because YAML reads 1e-4 as text.
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """Drop keys without a value, so that commenting out a key's lines gives its default."""
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class SectionWithPlugins(Section):
    """A section that remembers the plug-ins passed as its validation context."""

    _plugins: Plugins

    @model_validator(mode="after")
    def _remember_plugins(self, info: ValidationInfo) -> Self:
        if info.context or not hasattr(self, "_plugins"):
            self._plugins = plugins_in(info)
        return self

    @property
    def loaded(self) -> Plugins:
        return self._plugins


def plugins_in(info: ValidationInfo) -> Plugins:
    return info.context or built_in()
