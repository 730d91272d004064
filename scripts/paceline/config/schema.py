"""Describe the plug-ins: as the config's JSON schema for editors, and as the docs' device table."""

import json
from typing import Any

from paceline.config.devices import DEFAULT_RUNTIME
from paceline.config.keys import Config
from paceline.config.options import options_section
from paceline.plugins import Runtime, Scenario
from paceline.plugins.loading import Plugins, built_in
from paceline.plugins.metric import SUITE
from paceline.support.errors import shortened

MOST_LISTED = 7


def schema_text(plugins: Plugins | None = None) -> str:
    plugins, schema = plugins or built_in(), Config.model_json_schema()
    sections = schema["$defs"]
    sections["Device"]["properties"]["runtime"]["enum"] = list(plugins.runtimes)
    sections["Device"]["allOf"] = list(map(_devices_of, plugins.runtimes.values()))
    schema["properties"]["gates"]["propertyNames"] = {"enum": [*plugins.metrics, SUITE]}
    del sections["Model"]["required"]
    sections["Model"]["anyOf"] = [{"required": ["id"]}, {"required": ["factory"]}]
    mappings = map(_mapping_of, plugins.scenarios.values())
    sections["ScenarioChoice"] = {"anyOf": [{"enum": list(plugins.scenarios)}, *mappings]}
    return json.dumps(schema, indent=2, ensure_ascii=False)


def device_table(plugins: Plugins) -> str:
    rows = [["runtime", "target", "precisions", "has run on"], ["---"] * 4]
    for runtime in plugins.runtimes.values():
        for name, target in runtime.targets.items():
            facts = [
                shortened(list(target.precisions), most=MOST_LISTED),
                target.has_run or "**nothing**",
            ]
            rows.append([f"`{runtime.name}`", f"`{name}`", *(f.replace("|", "\\|") for f in facts)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _devices_of(runtime: Runtime) -> dict[str, Any]:
    precisions = dict.fromkeys(p for target in runtime.targets.values() for p in target.precisions)
    keys = {
        "target": {"enum": list(runtime.targets)},
        "precision": {"enum": list(precisions)},
        "options": _options_of(runtime),
    }
    required = [] if runtime.name == DEFAULT_RUNTIME else ["runtime"]
    condition = {"properties": {"runtime": {"const": runtime.name}}, "required": required}
    return {"if": condition, "then": {"properties": keys}}


def _mapping_of(scenario: Scenario) -> dict[str, Any]:
    mapping = _options_of(scenario)
    mapping["required"] = ["name", *mapping.get("required", [])]
    mapping["properties"]["name"] = {"const": scenario.name}
    return mapping


def _options_of(plugin: Runtime | Scenario) -> dict[str, Any]:
    return options_section(plugin).model_json_schema() | {"additionalProperties": False}


if __name__ == "__main__":
    print(schema_text())
