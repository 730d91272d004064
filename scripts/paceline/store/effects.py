"""What `setup` commands and options bring to a job: variables, and the files that they name."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from paceline.plan.digests import digest
from paceline.store.artifacts import write_whole
from paceline.store.fingerprints import Fingerprints
from paceline.store.private_texts import TextNotFound, text_of
from paceline.store.records import Effect
from paceline.support.commands import run_setup, tool_variables
from paceline.support.credentials import digest_of, without_users
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS
from paceline.support.scripts import files_named_in

# This counts, for each part of an effect, the runs in a row during which its files changed.
WRITTEN = RESULTS / "jobs" / "written.json"
RUNS_TO_BE_OUTPUT = 2
VALUE, CONTENT, SCRIPTS = "the variable ", "what is named by ", "a file that `setup` uses"
NAMES_SHOWN = 6
# A credential decides no measurement, and CI gives each run a new one.
CREDENTIAL = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|(API|ACCESS|SECRET)_KEY)$")
SCRATCH = re.compile(
    r"(^|[_. -])(CACHE|TE?MP|LOGS?|OUT|OUTPUT|DUMP)(DIR)?($|[_. -])", re.IGNORECASE
)
Setup = tuple[str, ...]


def observe(setup: Setup, options: Mapping[str, str], fingerprints: Fingerprints) -> Effect:
    """Run the commands twice, and keep what both runs agree on, unlike `$(mktemp -d)`."""
    effect = Effect(commands=list(map(digest_of, setup)), options=dict(options))
    try:
        variables = run_setup(setup, without_dates=True)
        first = _parts(variables, options, fingerprints)
        scripts = _scripts(setup, variables)
        before = {path: fingerprints.now(path) for path in scripts}
        second = _parts(run_setup(setup, without_dates=True), options, fingerprints)
    except PacelineError:
        # Commands for another kind of node may fail here. If they fail there too, its jobs say so.
        effect.is_known = False
        first = second = _parts({}, options, fingerprints)
        scripts = _scripts(setup, {})
        before = {path: fingerprints.now(path) for path in scripts}
    effect.parts = {name: found for name, found in first.items() if second.get(name) == found}
    effect.files = {str(p): found for p, found in before.items() if fingerprints.now(p) == found}
    # A file that is only sourced counts by the variables that it sets, where those tell it all.
    tell_all = effect.is_known and first == second
    if used := [d for name, d in effect.files.items() if not (tell_all and scripts[Path(name)])]:
        effect.parts[SCRIPTS] = digest(used)
    for name in outputs_of(effect):
        effect.parts.pop(name, None)
    return effect


def summary(effect: Effect) -> str:
    """Give the names of the variables and a digest of it all, or "" if there is no effect."""
    names = sorted(name.removeprefix(VALUE) for name in effect.parts if name.startswith(VALUE))
    more = [f"and {len(names) - NAMES_SHOWN} more"] if names[NAMES_SHOWN:] else []
    words = [*names[:NAMES_SHOWN], *more, f"({digest(effect.parts)})"]
    return " ".join(words) if effect.parts else ""


def changes(effect: Effect, fingerprints: Fingerprints, may_run: bool) -> list[str]:
    """Name what differs now. Without the commands, only the files that they named can be asked."""
    if may_run or not effect.commands:
        with contextlib.suppress(TextNotFound):
            now = observe(tuple(map(text_of, effect.commands)), effect.options, fingerprints)
            names = {*effect.parts, *now.parts} - outputs_of(effect)
            return sorted(name for name in names if effect.parts.get(name) != now.parts.get(name))
    return [name for name, known in effect.files.items() if fingerprints.now(Path(name)) != known]


def outputs_of(effect: Effect) -> set[str]:
    """Name the parts that runs write, such as a log that a variable names."""
    counts = _written().get(_key(effect), {})
    return {name for name, runs in counts.items() if runs >= RUNS_TO_BE_OUTPUT}


def note_outputs(effects: list[Effect]) -> None:
    """Call this as a run ends. One change to a file that was there before may be a user's edit."""
    written, fingerprints = _written(), Fingerprints()
    for effect in effects:
        before = written.pop(_key(effect), {})
        counts = dict.fromkeys(outputs_of(effect), RUNS_TO_BE_OUTPUT)
        for name in changes(effect, fingerprints, may_run=True):
            if name.startswith(CONTENT):
                counts[name] = (
                    before.get(name, 0) + 1 if name in effect.parts else RUNS_TO_BE_OUTPUT
                )
        written |= {_key(effect): counts} if counts else {}
    if written != _written():
        write_whole(WRITTEN, json.dumps(written))


def _key(effect: Effect) -> str:
    return digest([effect.commands, effect.options])


def _written() -> dict[str, dict[str, int]]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(WRITTEN.read_bytes()))
    return {}


def _scripts(setup: Setup, variables: dict[str, str]) -> dict[Path, bool]:
    """Leave out the files that a variable names: they count under it, and may be outputs."""
    found = files_named_in("\n".join(setup), tool_variables() | variables | {"PWD": os.getcwd()})
    named = {Path(word) for value in variables.values() for word in _paths_in(value)}
    return {path: is_sourced for path, is_sourced in found.items() if path not in named}


def _paths_in(value: str) -> list[str]:
    return list(dict.fromkeys([value, *value.split(os.pathsep), *re.split(r"[\s:,;=]+", value)]))


def _parts(
    variables: Mapping[str, str], options: Mapping[str, str], fingerprints: Fingerprints
) -> dict[str, str]:
    parts, named = {}, {f"the option {name}": value for name, value in options.items()}
    for name, value in variables.items():
        if not CREDENTIAL.search(name):
            named[name] = without_hosts(name, value)
            parts[VALUE + name] = digest(_anywhere(without_users(named[name])))
    for name, value in named.items():
        if contents := list(filter(None, _contents(name, value, fingerprints))):
            parts[CONTENT + name] = digest(contents)
    return parts


def without_hosts(name: str, value: str) -> str:
    """Leave out what a search path only inherits, which differs from one shell to the next."""
    if not name.endswith(("PATH", "_DIRS")):
        return value
    inherited = os.environ.get(name, "")
    own = f":{value}:".replace(f":{inherited}:", ":", 1) if value != inherited else ""
    # A path that equals the host's may have been set outright.
    return own.strip(":") or (value if name != "PATH" else "")


def _anywhere(value: str) -> str:
    """Make a value the same wherever the project and the home folder are."""
    for folder, name in ((os.getcwd(), "$PWD"), (os.path.expanduser("~"), "$HOME")):
        value = re.sub(rf"{re.escape(folder)}(?![\w.-])", name, value)
    return value


def _contents(name: str, value: str, fingerprints: Fingerprints) -> Iterator[str]:
    for word in _paths_in(value):
        if not os.access(word, os.R_OK) or word.startswith(("/proc/", "/sys/", "/dev/")):
            continue
        if (path := Path(word)).is_file():
            yield fingerprints.of_path(path)
        elif name == "LD_LIBRARY_PATH":
            yield fingerprints.of_libraries(path)
        elif name == "PYTHONPATH":
            yield fingerprints.of_modules(path)
        elif path.is_dir() and not SCRATCH.search(name):
            yield fingerprints.of_named_folder(path)
