"""Read a config file as people save it."""

import math
from collections.abc import Hashable
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from paceline.support.credentials import redact
from paceline.support.errors import PacelineError
from paceline.support.paths import DEFAULT_CONFIG

# This limits the values once aliases are expanded. A config within the cell limit is far below it.
MOST_VALUES = 1_000_000


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """Refuse a huge document: a few lines of nested aliases can mean billions of values."""
        if _count_values(node, {}) > MOST_VALUES:
            problem = f"its aliases stand for more than {MOST_VALUES:,} values, or hold themselves"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Refuse a repeated key, because YAML would silently keep only its last value."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"`{key.value}` is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _count_values(node: yaml.Node, counts: dict[int, float]) -> float:
    if id(node) not in counts:
        counts[id(node)] = math.inf  # A cycle finds this placeholder, and so counts as infinite.
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        parts = chain.from_iterable(children) if isinstance(node, yaml.MappingNode) else children
        counts[id(node)] = 1 + sum(_count_values(part, counts) for part in parts)
    return counts[id(node)]


def read_config(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        raw = yaml.load(text, _Loader)
    except FileNotFoundError:
        hint = ": run `paceline init`, or pass --configfile" if path == DEFAULT_CONFIG else ""
        raise PacelineError(f"there is no {path}{hint}") from None
    except OSError as error:
        raise PacelineError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise PacelineError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = "; indent with spaces, not tabs" if "\\t" in str(error.problem) else ""
        if not hint and "\N{NO-BREAK SPACE}" in text:
            hint = "; the file has no-break spaces, which YAML does not take for spaces"
        raise PacelineError(redact(f"{path}, line {line}: {error.problem}{hint}")) from None
    except RecursionError:
        raise PacelineError(f"{path} is nested too deeply to be a config") from None
    except (yaml.YAMLError, ValueError) as error:
        raise PacelineError(f"{path} is not YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(raw, dict):
        raise PacelineError(f"{path} must hold keys, such as `models:`")
    return raw
