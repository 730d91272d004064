"""Read a config file as people save it."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from paceline.credentials import redact
from paceline.errors import PacelineError
from paceline.paths import DEFAULT_CONFIG


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """YAML readers keep the last of two equal keys, which would drop a setting unseen."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"`{key.value}` is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_config(path: Path) -> dict[str, Any]:
    try:
        raw = yaml.load(path.read_text(encoding="utf-8-sig"), _Loader)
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
        raise PacelineError(redact(f"{path}, line {line}: {error.problem}{hint}")) from None
    except (yaml.YAMLError, ValueError) as error:
        raise PacelineError(f"{path} is not YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(raw, dict):
        raise PacelineError(f"{path} must hold keys, such as `models:`")
    return raw
