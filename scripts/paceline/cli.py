"""The `paceline` command."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from paceline.errors import PacelineError
from paceline.paths import DEFAULT_CONFIG, WORKFLOW_ROOT

app = typer.Typer(
    help="Did this branch make my models slower or wrong, and which operator did it?",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def init() -> None:
    """Write config/config.yaml, to edit and run."""
    if DEFAULT_CONFIG.exists():
        raise PacelineError(f"{DEFAULT_CONFIG} exists already, and was left as it is")
    DEFAULT_CONFIG.parent.mkdir(exist_ok=True)
    for name in (DEFAULT_CONFIG, DEFAULT_CONFIG.with_name("schema.json")):
        if not name.exists():
            shutil.copyfile(WORKFLOW_ROOT / name, name)
    print(f"Wrote {DEFAULT_CONFIG}. Edit it, then: paceline run")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(
    context: typer.Context,
    remeasure: Annotated[
        bool, typer.Option("--remeasure", help="Time and profile again; rebuild nothing.")
    ] = False,
    update: Annotated[
        bool, typer.Option("--update", help="Move the pins in paceline.lock.")
    ] = False,
) -> None:
    """Run the workflow. Other arguments go to Snakemake: --configfile FILE, -n, --cores N."""
    from paceline.workflow.launch import run_snakemake

    run_snakemake(context.args, update=update, remeasure=remeasure)


@app.command()
def check(
    results: Annotated[Path, typer.Option(help="The results folder.")] = Path("results"),
    strict: Annotated[bool, typer.Option("--strict", help="Fail on `inconclusive` too.")] = False,
) -> None:
    """Exit 1 if a cell of the last run is slower, inaccurate or failed."""
    from paceline.report import check as gate
    from paceline.report import files

    raise typer.Exit(gate.check(results / files.RESULT.name, strict))


def main() -> None:
    try:
        app()
    except (PacelineError, OSError) as error:
        print(f"paceline: {error}", file=sys.stderr)
        sys.exit(2)
