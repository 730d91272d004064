"""The flags that `paceline run` hands to Snakemake, some of which mean something else elsewhere."""

import re
import sys
from pathlib import Path
from typing import Any

from paceline.commands.quick import engines
from paceline.plugins.precisions import TOLERANCES
from paceline.support.errors import PacelineError, suggest

# This gives each short flag of ONNX Runtime's benchmark its meaning there, and what to use here.
THEIRS = {
    "-v": "--validate_onnx: outputs are always checked",
    "-d": "--detail_csv: use `paceline export` after the run",
    "-r": "--result_csv: see results/summary.csv",
    "-f": "--fusion_csv: see `fusions` in results/summary.csv",
    "-t": "--test_times: set `timing.budget_s`",
    "-e": "--engines: write it out",
    "-p": "--precision: write it out",
    "-g": "--use_gpu: write it out",
    "-o": "--optimizer_info: set the options `fusion` and `optimization`",
    "-i": "--input_counts: set the model's `inputs`",
    "-n": "--num_threads: write it out",
    "-c": "--cache_dir: set HF_HOME",
}
# Our own docs use these as Snakemake's flags, so they are passed on without a notice.
PLAIN = ("-n", "-c")
# Snakemake gives some of the same flags these meanings.
SNAKEMAKES = {
    "-v": "--version",
    "-d": "--directory",
    "-f": "--force",
    "-t": "--touch",
    "-e": "--executor",
    "-p": "--printshellcmds",
    "-n": "--dry-run",
    "-c": "--cores",
}


def review(parser: Any, arguments: list[str], is_quick: bool) -> None:
    """Refuse flags that Snakemake lacks or would misread, and say how it reads ambiguous ones."""
    for flag, value in zip(arguments, [*arguments[1:], "-"], strict=False):
        if flag not in THEIRS:
            continue
        long = SNAKEMAKES.get(flag)
        if long and not _is_meant_as_theirs(flag, value, is_quick):
            if flag not in PLAIN:
                print(f"paceline: {flag} is handed to Snakemake, as {long}", file=sys.stderr)
            continue
        here = f"is Snakemake's {long}" if long else "is unknown"
        raise PacelineError(f"{flag} {here} here. In ONNX Runtime's benchmark it is {THEIRS[flag]}")
    for unknown in (
        a.partition("=")[0] for a in parser.parse_known_args(arguments)[1] if a[:1] == "-"
    ):
        known = re.findall(r"\[(--[\w-]+)", parser.format_usage())
        hint = suggest(unknown, [*known, "--only", "--remeasure", "--update"])
        hint = hint if hint.startswith("did") else "see `paceline run --help`"
        raise PacelineError(f"neither Paceline nor Snakemake has the flag {unknown}; {hint}")


def _is_meant_as_theirs(flag: str, value: str, is_quick: bool) -> bool:
    if flag == "-n":
        return value.isdigit()
    if flag == "-c":
        return not (value.isdigit() or value == "all" or value.startswith("-"))
    if flag == "-d":
        return is_quick or not Path(value).is_dir()
    if flag == "-e":
        return value in engines()
    if flag == "-p":
        return value in TOLERANCES
    return flag == "-v" or is_quick
