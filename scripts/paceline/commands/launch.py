"""Start Snakemake on our workflow."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from paceline.store.basis import set_unfinished, unfinished
from paceline.support.credentials import redact, stand_in
from paceline.support.errors import PacelineError
from paceline.support.paths import SNAKEFILE, WORKFLOW_ROOT
from paceline.workflow.invocation import (
    BRIEF_VARIABLE,
    ONLY_VARIABLE,
    REMEASURE_VARIABLE,
    UPDATE_VARIABLE,
    last_words,
)

DRY_RUN = {"-n", "--dry-run", "--dryrun"}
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
    # Snakemake logs this, and a value of --config may hold shell text.
    sys.argv = ["snakemake", *map(_as_logged, whole)]
    if "--verbose" not in rest:
        hush_routine(logger)
    try:
        cli.main(whole)
    finally:
        for text in last_words:
            print(text, flush=True)


def _as_logged(argument: str) -> str:
    key, _, value = argument.partition("=")
    return f"{key}={stand_in(value)}" if "setup" in value or "build" in value else redact(argument)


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
