"""The flags that `paceline run` hands to Snakemake, some of which mean something else elsewhere."""

import re
import sys
from pathlib import Path
from typing import Any

from paceline.commands.quick import engines
from paceline.plugins.precisions import TOLERANCES
from paceline.support.errors import PacelineError, suggest

# These are the short flags of ONNX Runtime's benchmark. Each has what Snakemake takes it for, if
# anything, and then its meaning in the benchmark with what to use here.
THEIRS = {
    "-v": ("--version", "--validate_onnx: outputs are always checked"),
    "-d": ("--directory", "--detail_csv: use `paceline export` after the run"),
    "-r": ("", "--result_csv: see results/summary.csv"),
    "-f": ("--force", "--fusion_csv: see `fusions` in results/summary.csv"),
    "-t": ("--touch", "--test_times: set `timing.budget_s`"),
    "-e": ("--executor", "--engines: write it out"),
    "-p": ("--printshellcmds", "--precision: write it out"),
    "-g": ("", "--use_gpu: write it out"),
    "-o": ("", "--optimizer_info: set the options `fusion` and `optimization`"),
    "-i": ("", "--input_counts: set the model's `inputs`"),
    "-n": ("--dry-run", "--num_threads: write it out"),
    "-c": ("--cores", "--cache_dir: set HF_HOME"),
}
# Our own docs use these as Snakemake's flags, so they are passed on without a notice.
PLAIN = ("-n", "-c")


def review(parser: Any, arguments: list[str], is_quick: bool) -> None:
    """Refuse flags that Snakemake lacks or would misread, and say how it reads ambiguous ones."""
    for flag, value in zip(arguments, [*arguments[1:], "-"], strict=False):
        if flag not in THEIRS:
            continue
        long, theirs = THEIRS[flag]
        if long and not _is_meant_as_theirs(flag, value, is_quick):
            if flag not in PLAIN:
                print(f"paceline: {flag} is handed to Snakemake, as {long}", file=sys.stderr)
            continue
        here = f"is Snakemake's {long}" if long else "is unknown"
        raise PacelineError(f"{flag} {here} here. In ONNX Runtime's benchmark it is {theirs}")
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
