"""The Jinja settings that every template in this package is rendered with."""

import re
from pathlib import Path
from typing import Any

import jinja2

# Our sentences have keys and commands in backticks. Two spans that touch would be read as one.
CODE = re.compile(r"(?<!`)`([^`\r\n]+)`(?!`)")


def template_environment(**options: Any) -> jinja2.Environment:
    """An undefined name is an error, so that no blank stands where a value belongs."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        **options,
    )
