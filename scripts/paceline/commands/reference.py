"""docs/reference.md, from the config's schema, the command line and the plug-in protocols."""

import ast
import inspect
import itertools
import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from paceline.commands import cli
from paceline.config import devices, evaluation, keys
from paceline.config.options import options_section
from paceline.plugins import Metric, ModelKind, Runtime, Scenario, Session, Target, Workload
from paceline.plugins.loading import built_in
from paceline.render.templating import template_environment

SECTIONS: dict[str, type[BaseModel]] = {
    "The top level": keys.Config,
    "`models`": keys.Model,
    "A model's `evaluate`": evaluation.Evaluate,
    "`branches`": keys.Branch,
    "A branch's `git`": keys.Git,
    "A branch's `device_settings`": keys.DeviceOverride,
    "A branch's `checkout`": keys.Checkout,
    "`devices`": devices.Device,
    "A device's `resources`": devices.Resources,
    "`timing`": keys.Timing,
    "`waivers`": keys.Waiver,
    "`quality`": keys.Quality,
}
PROTOCOLS = (ModelKind, Runtime, Target, Session, Scenario, Workload, Metric)
Row = tuple[str, ...]


def reference() -> str:
    plugins, templates = built_in(), template_environment(lstrip_blocks=True)
    templates.filters["row"] = lambda cells: "| " + " | ".join(map(_cell, cells)) + " |"
    with_options: dict[str, Runtime | Scenario] = {**plugins.runtimes, **plugins.scenarios}
    commands: dict[str, Any] = vars(cli.command())["commands"]
    return templates.get_template("reference.md.j2").render(
        commands=[(name, each.help, list(_flags(each))) for name, each in commands.items()],
        sections={title: list(_keys(section)) for title, section in SECTIONS.items()},
        options=[
            (f"`{name}`", *row)
            for name, plugin in with_options.items()
            for row in _keys(options_section(plugin))
        ],
        targets=[
            (
                f"`{runtime.name}`",
                f"`{name}`",
                ", ".join(target.precisions),
                target.shapes,
                target.keeps,
            )
            for runtime in plugins.runtimes.values()
            for name, target in runtime.targets.items()
        ],
        metrics=list(map(_metric, plugins.metrics.values())),
        protocols={protocol.__name__: list(_members(protocol)) for protocol in PROTOCOLS},
    )


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _default(value: object) -> str:
    is_plain = isinstance(value, str | int | float) and value != ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`" if is_plain else ""


def _flags(command: Any) -> Iterator[Row]:
    for flag in (flag for flag in command.params if not getattr(flag, "hidden", False)):
        names = [name if name.startswith("-") else name.upper() for name in flag.opts]
        default = "" if flag.default is False else _default(flag.default)
        yield ", ".join(f"`{name}`" for name in names), default, getattr(flag, "help", "") or ""


def _keys(section: type[BaseModel]) -> Iterator[Row]:
    described = section.model_json_schema()["properties"]
    for name, field in section.model_fields.items():
        forms = described[name].get("anyOf", [described[name]])
        choices = ", ".join(f"`{choice}`" for form in forms for choice in form.get("enum", []))
        meaning = f"{field.description or ''} {f'One of {choices}.' if choices else ''}"
        yield f"`{name}`", "required" if field.is_required() else _default(field.default), meaning


def _metric(metric: Metric) -> Row:
    gate = metric.default_gate
    floor = f" and {gate.floor:g} {metric.unit}" if gate and gate.floor else ""
    return (
        f"`{metric.name}`",
        metric.unit,
        f"{metric.threshold:.0%}" if metric.threshold else "`timing.threshold`",
        f"{metric.floor:.3g}" if metric.floor else "",
        f"{gate.fraction:.0%}{floor}" if gate else "",
    )


def _members(protocol: type) -> Iterator[Row]:
    """A declaration is explained by the comment above it, and a method by its docstring."""
    lines = (source := inspect.getsource(protocol)).splitlines()
    for member in vars(ast.parse(source).body[0])["body"]:
        if isinstance(member, ast.AnnAssign):
            above = (line.strip() for line in reversed(lines[: member.lineno - 1]))
            comment = list(itertools.takewhile(lambda line: line.startswith("#"), above))
            yield f"`{ast.unparse(member.target)}`", " ".join(c[1:] for c in reversed(comment))
        elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            arguments = ", ".join(argument.arg for argument in member.args.args[1:])
            yield f"`{member.name}({arguments})`", ast.get_docstring(member) or ""


if __name__ == "__main__":
    print(reference(), end="")
