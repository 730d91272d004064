"""Start Snakemake on our workflow."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from paceline.store.artifacts import write_whole
from paceline.store.basis import set_unfinished, unfinished
from paceline.support.credentials import redact, stand_in
from paceline.support.errors import PacelineError
from paceline.support.files import files_under
from paceline.support.masking import MASK
from paceline.support.paths import DEFAULT_CONFIG, RESULTS, SNAKEFILE, WORKFLOW_ROOT
from paceline.workflow.invocation import (
    BRIEF_VARIABLE,
    ONLY_VARIABLE,
    REMEASURE_VARIABLE,
    SECRET_SETTING,
    UPDATE_VARIABLE,
    last_words,
)

DRY_RUN = {"-n", "--dry-run", "--dryrun"}
WORKFLOW_COPY = RESULTS / "workflow"
STARTING = "the last run was refused or cut short before its first job"


def run_snakemake(
    arguments: list[str], update: bool, remeasure: bool, only: Sequence[str] = ()
) -> None:
    """In this process, which it ends."""
    flags = {UPDATE_VARIABLE: update, REMEASURE_VARIABLE: remeasure, BRIEF_VARIABLE: True}
    os.environ |= {variable: "1" for variable, is_set in flags.items() if is_set}
    os.environ[ONLY_VARIABLE] = json.dumps(list(only))
    with contextlib.nullcontext() if DRY_RUN & set(arguments) else _as_last_run():
        _launch(arguments)


@contextlib.contextmanager
def _as_last_run() -> Iterator[None]:
    """From its first moment, a run takes the place of the one before for `paceline check`."""
    before = unfinished()
    set_unfinished(STARTING)
    try:
        yield
    except PacelineError as error:
        set_unfinished(f"the last run was refused: {error}")
        raise
    except SystemExit as ending:
        # The workflow has said nothing of it, so it did something else, such as --unlock.
        if unfinished() == STARTING and not ending.code:
            set_unfinished(before)
        raise


def _launch(arguments: list[str]) -> None:
    from snakemake import cli
    from snakemake.logging import logger

    from paceline.commands.flags import review
    from paceline.commands.quick import with_quick_config
    from paceline.config.files import read_config
    from paceline.workflow.progress import hush_routine

    # Snakemake would read them first, and its message names no line.
    given = list(_config_files(arguments))
    for path in given:
        read_config(path)
    rest = with_quick_config(arguments, given)
    review(cli.get_argument_parser(), rest, is_quick=rest != arguments)
    whole = ["--snakefile", SNAKEFILE, *_with_our_profiles(rest)]
    if any("profile" in word or "storage" in word for word in (*rest, *map(str.lower, os.environ))):
        asked = cli.parse_args(whole)[1]
        whole = _for_other_machines(whole, asked) if asked.default_storage_provider else whole
    # Snakemake logs this, and a value of --config may hold shell text.
    sys.argv = ["snakemake", *map(_as_logged, ["", *whole], whole)]
    if "--verbose" not in rest:
        hush_routine(logger)
    try:
        cli.main(whole)
    finally:
        for text in last_words:
            print(text, flush=True)


def _for_other_machines(arguments: list[str], asked: Any) -> list[str]:
    """Snakemake sends a node only files below the working directory, and only those it knows of."""
    given = [Path(file).absolute() for file in asked.configfile or []]
    for file in (file for file in given if not file.is_relative_to(Path.cwd())):
        raise PacelineError(f"the nodes would not get {file}: put it below the working directory")
    for name in (
        "Snakefile",
        "envs/host.yaml",
        *_files_in("rules"),
        *_files_in("profiles/default"),
    ):
        copy, content = WORKFLOW_COPY / name, (WORKFLOW_ROOT / name).read_bytes()
        if not copy.exists() or copy.read_bytes() != content:
            write_whole(copy, content)
    has_models = given or any(entry.startswith("models=") for entry in asked.config or [])
    config = (
        [] if has_models or not DEFAULT_CONFIG.exists() else ["--configfile", str(DEFAULT_CONFIG)]
    )
    return [*config, "--snakefile", str(WORKFLOW_COPY / "Snakefile"), *arguments[2:]]


def _files_in(folder: str) -> Iterator[str]:
    return (f"{folder}/{name}" for name in files_under(WORKFLOW_ROOT / folder))


def _as_logged(before: str, argument: str) -> str:
    key, _, value = argument.partition("=")
    if _is_secret_flag(before) or (value and _is_secret_flag(key)):
        return MASK if _is_secret_flag(before) else f"{key}={MASK}"
    return f"{key}={stand_in(value)}" if "setup" in value or "build" in value else redact(argument)


def _is_secret_flag(word: str) -> bool:
    return word.startswith("--storage-") and "=" not in word and bool(SECRET_SETTING.search(word))


def _config_files(arguments: list[str]) -> Iterator[Path]:
    for index, argument in enumerate(arguments):
        flag, _, value = argument.partition("=")
        if flag in ("--configfile", "--configfiles"):
            values = takewhile(lambda a: a[:1] != "-", arguments[index + 1 :])
            yield from map(Path, [value] if value else values)


def _with_our_profiles(arguments: list[str]) -> Iterator[str]:
    """`--profile slurm` means ours, unless the user or the site has one of that name."""
    from snakemake.cli import get_profile_dir

    for before, argument in zip(["", *arguments], arguments, strict=False):
        name = argument if before == "--profile" else argument.partition("--profile=")[2]
        ours = WORKFLOW_ROOT / "profiles" / name
        is_ours = name and ours.is_dir() and not get_profile_dir(name)
        yield argument.removesuffix(name) + str(ours) if is_ours else argument
