"""Start Snakemake on our workflow."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from paceline.paths import WORKFLOW_ROOT

# Snakemake takes no flags of a workflow's own, so ours travel as variables.
UPDATE_VARIABLE = "PACELINE_UPDATE"
REMEASURE_VARIABLE = "PACELINE_REMEASURE"


def run_snakemake(arguments: list[str], update: bool, remeasure: bool) -> None:
    """In this process, which it ends."""
    from snakemake import cli

    from paceline.workflow.config_files import read_config

    # Snakemake would read them first, and its message names no line.
    for path in _config_files(arguments):
        read_config(path)
    for variable, is_set in ((UPDATE_VARIABLE, update), (REMEASURE_VARIABLE, remeasure)):
        if is_set:
            os.environ[variable] = "1"
    sys.argv = ["snakemake", "--snakefile", str(WORKFLOW_ROOT / "Snakefile"), *arguments]
    cli.main()


def _config_files(arguments: list[str]) -> Iterator[Path]:
    for index, argument in enumerate(arguments):
        flag, _, value = argument.partition("=")
        if flag in ("--configfile", "--configfiles"):
            values: Iterable[str] = takewhile(lambda a: a[:1] != "-", arguments[index + 1 :])
            yield from map(Path, [value] if value else values)
