"""The `paceline` command."""

import functools
import gc
import io
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from paceline.support.errors import PacelineError, describe_os_error
from paceline.support.paths import DEFAULT_CONFIG, WORKFLOW_ROOT

# Plans and results are millions of objects that stay, which the collector would keep walking.
GC_THRESHOLD = 100_000
ConfigFiles = Annotated[list[Path] | None, typer.Option(help="Default: config/config.yaml.")]
Base = Annotated[str | None, typer.Option(help="Default: from GitHub or GitLab.")]
ResultsFolder = Annotated[Path, typer.Option(help="The results folder.")]
AllMetrics = Annotated[
    bool, typer.Option("--all-metrics", help="Also show the metrics that are fine.")
]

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
    only: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Run only this model. Repeatable.")
    ] = None,
) -> None:
    """Run the workflow.

    With no config file: -m MODEL... [-b BATCH...] [-s SEQUENCE...] [--engines NAME...]
    [--precision P] [--provider TARGET] [--num_threads N...].

    Other arguments go to Snakemake: --configfile FILE, -n, --cores N, --profile slurm, prefetch.
    """
    from paceline.commands.launch import run_snakemake

    run_snakemake(context.args, update=update, remeasure=remeasure, only=only or [])


@app.command()
def compare(
    old: Path,
    new: Path,
    shape: Annotated[
        list[str] | None,
        typer.Option("--shape", "--shapes", help="Sizes of dynamic axes: batch=1,sequence=128."),
    ] = None,
    inputs: Annotated[Path | None, typer.Option(help="Your own inputs, as an .npz file.")] = None,
    threads: int = 1,
    runtime: Annotated[str | None, typer.Option(help="Default: as for a device.")] = None,
    target: str = "cpu",
    tolerance: Annotated[float | None, typer.Option(help="The largest error that agrees.")] = None,
    threshold: Annotated[float, typer.Option(help="The smallest change that matters.")] = 0.02,
    margin: Annotated[
        float | None, typer.Option(help="It must be shown to be less than this much worse.")
    ] = None,
    budget: Annotated[float, typer.Option(help="The seconds for the heat.")] = 10,
) -> None:
    """Say if two ONNX or GGUF files agree, which is faster, and why. It exits as `check` does."""
    from paceline.commands.two_files import TwoFiles, sizes_from

    device = {"runtime": runtime, "target": target, "threads": threads, "tolerance": tolerance}
    timing = {"threshold": threshold, "budget_s": budget}
    timing |= {} if margin is None else {"margin": margin}
    raise typer.Exit(TwoFiles(old, new, sizes_from(shape or []), inputs, device, timing).compare())


@app.command()
def check(
    results: ResultsFolder = Path("results"),
    strict: Annotated[bool, typer.Option("--strict", help="Fail on `inconclusive` too.")] = False,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file too.")] = None,
    all_metrics: AllMetrics = False,
) -> None:
    """List the objections to a merge. Exit 1 if there are any, and 2 if the result is stale."""
    from paceline.store import outputs
    from paceline.workflow.check import check as check_result

    raise typer.Exit(check_result(results / outputs.RESULT.name, strict, junit, all_metrics))


@app.command()
def bisect(
    specs: Annotated[
        list[str] | None, typer.Argument(help="With --pip or --conda: requirements, oldest first.")
    ] = None,
    configfile: ConfigFiles = None,
    model: Annotated[str | None, typer.Option(help="Needed if the config has several.")] = None,
    device: Annotated[str | None, typer.Option(help="Needed if the config has several.")] = None,
    pip: Annotated[
        bool, typer.Option("--pip", help="Bisect the requirements that follow.")
    ] = False,
    conda: Annotated[
        bool, typer.Option("--conda", help="Bisect the conda-forge packages that follow.")
    ] = False,
    git: Annotated[str | None, typer.Option(help="Bisect this repository's commits.")] = None,
    good: Annotated[str | None, typer.Option(help="A ref without the fault.")] = None,
    bad: Annotated[str | None, typer.Option(help="A later ref that has it.")] = None,
    branch: Annotated[
        str | None,
        typer.Option(help="Take its pins, overrides and build. Default: one with that git URL."),
    ] = None,
    build: Annotated[str | None, typer.Option(help="A command that builds it.")] = None,
    wheel: Annotated[str | None, typer.Option(help="Where the build leaves it.")] = None,
    find: Annotated[str, typer.Option(help="slow, wrong, failed, or a metric's name.")] = "slow",
) -> None:
    """Find the first release or commit that is slow, wrong, failed, or worse in a metric."""
    from paceline.commands.bisect import slow
    from paceline.commands.bisect.others import kind_for
    from paceline.config.keys import Branch, Git
    from paceline.config.packages import builds_of
    from paceline.workflow.loading import load_config

    config = load_config(configfile or [], {})
    kind = kind_for(find, config)
    same_url = (b for b in config.branches if b.git and b.git.url == git)
    like = next(same_url, Branch(name="stock"))
    if branch:
        like = slow.choose(config.branches, branch, "--branch")
    if pip != conda and specs and len(set(specs)) == len(specs) > 1 and not (git or good or bad):
        versions = (
            slow.release_versions(specs, like, builds_of(config.loaded))
            if pip
            else slow.conda_versions(specs, like)
        )
    elif git and good and bad and not (pip or conda or specs):
        given = {"url": git, "ref": bad, "build": build, "wheel": wheel}
        recipe = like.git.model_dump() if like.git else {}
        source = Git(**recipe | {key: value for key, value in given.items() if value})
        versions = slow.commit_versions(source, good, like, config)
    else:
        raise PacelineError(
            "give --pip or --conda and two or more different requirements, or --git URL --good REF "
            "--bad REF"
        )
    chosen_model = slow.choose(config.models_of(like), model, "--model")
    if config.has_default_devices and not device:
        device = next(d.name for d in config.devices if d.runtime == chosen_model.usual_runtime)
    chosen_device = like.set_up(slow.choose(config.devices, device, "--device"))
    kind(config, chosen_model, chosen_device, versions, like.setup, find).run()


@app.command()
def reduce(
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("reduced"),
    model: Annotated[str | None, typer.Option(help="Needed if several have a fault.")] = None,
    branch: Annotated[str | None, typer.Option(help="Needed if several have a fault.")] = None,
    device: Annotated[str | None, typer.Option(help="Default: that of the worst cell.")] = None,
    shape: Annotated[str | None, typer.Option(help="Its label, or its sizes: batch=1.")] = None,
    configfile: Annotated[list[Path] | None, typer.Option(help="Default: the last run's.")] = None,
) -> None:
    """Shrink a wrong, failing or slower cell to a small graph, in a folder to send upstream."""
    from paceline.commands.reduce.reduction import reduce as reduce_cell

    labels = {"model": model, "branch": branch, "device": device, "shape": shape}
    raise typer.Exit(reduce_cell(configfile or [], labels, out))


@app.command()
def history(
    model: str | None = None,
    shape: str | None = None,
    branch: str | None = None,
    device: str | None = None,
    results: ResultsFolder = Path("results"),
    all_metrics: AllMetrics = False,
    changes: Annotated[bool, typer.Option("--changes", help="List steps and creep.")] = False,
    suite: Annotated[bool, typer.Option("--suite", help="Show only the suites.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the listing as CSV.")] = False,
    pull: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="Only take the records of this git branch.")
    ] = None,
    push: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="Take them, and add ours to it.")
    ] = None,
) -> None:
    """Show cells over time, or their change points. Each kind of hardware is a series."""
    from paceline.history.suites import SUITE_MODEL
    from paceline.render.listing import listing
    from paceline.store import outputs

    if kept_on := push or pull:
        from paceline.commands.history_branch import exchange

        print(exchange(results / outputs.HISTORY.name, kept_on, pushes=bool(push)))
        return
    model = SUITE_MODEL if suite else model
    given = {"model": model, "shape": shape, "branch": branch, "device": device}
    labels = {key: name for key, name in given.items() if name}
    print(listing(results, labels, changes, as_csv, all_metrics).removesuffix("\n"))


@app.command()
def ci(
    configfile: ConfigFiles = None,
    base: Base = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on `inconclusive` too.")] = False,
    cores: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
    accept_policy: Annotated[
        bool, typer.Option("--accept-policy", help="Let the change loosen its own gate.")
    ] = False,
) -> None:
    """Compare this checkout with its base, write a summary and JUnit, and exit as `check` does."""
    from paceline.commands.ci.run import compare_with_base

    raise typer.Exit(compare_with_base(configfile or [], base, strict, cores, accept_policy))


@app.command()
def fetch(base: Base = None) -> None:
    """Check out the base with the site's token, so that `paceline ci` needs none."""
    from paceline.commands.ci.fetching import fetch as fetch_base

    print(fetch_base(base))


@app.command()
def comment(
    page: Annotated[str, typer.Option(help="The URL of the uploaded report.")] = "",
    key: Annotated[str, typer.Option(help="Each key has a comment of its own.")] = "paceline",
) -> None:
    """Post the summary of `paceline ci` on the pull request, or update the one that is there."""
    from paceline.commands.ci.comments import post_summary

    print(post_summary(key, page))


@app.command()
def clean(
    configfile: ConfigFiles = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only show sizes.")] = False,
) -> None:
    """Show the artifacts' sizes, and remove those that the config no longer needs."""
    from paceline.commands.clean import clean as clean_project
    from paceline.prepare.lock import lock_of
    from paceline.workflow.loading import config_paths, load_config, plan_project

    named = dict.fromkeys(map(str, config_paths(configfile or [], {})), "")
    config = load_config(configfile or [], {})
    project = plan_project(config, lock_of(config), False, named)
    print(clean_project(project, dry_run))


@app.command()
def devices(
    configfile: ConfigFiles = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the docs' table.")] = False,
    test: Annotated[
        bool, typer.Option("--test", help="Try each card, and write a file to send us.")
    ] = False,
    python: Annotated[
        str | None, typer.Option(help="With --test: it has ONNX Runtime for CUDA or MIGraphX.")
    ] = None,
) -> None:
    """List what this machine can run, and why not the rest."""
    if test:
        from paceline.commands.card_test.run import try_cards

        raise typer.Exit(try_cards(python))
    from tabulate import tabulate

    from paceline.config.schema import device_table
    from paceline.prepare.hardware import describe_devices
    from paceline.workflow.loading import config_plugins

    plugins = config_plugins(configfile or [])
    columns = ("runtime", "target", "here", "precisions", "on what, or why not")
    print(device_table(plugins) if markdown else tabulate(describe_devices(plugins), columns))


@app.command()
def schema(configfile: ConfigFiles = None) -> None:
    """Print the config's JSON schema, with all that its plug-ins add."""
    from paceline.config.schema import schema_text
    from paceline.workflow.loading import config_plugins

    print(schema_text(config_plugins(configfile or [])))


@app.command()
def conform(
    runtime: str,
    plugin: Annotated[list[str] | None, typer.Option(help="Its file, unless installed.")] = None,
    target: str = "cpu",
    precision: str = "fp32",
    options: Annotated[str, typer.Option(help="A device's options, as YAML.")] = "{}",
    python: Annotated[str | None, typer.Option(help="Default: install its packages.")] = None,
) -> None:
    """Check that a runtime plug-in keeps to the protocol. Exit 1 if it does not."""
    from paceline.commands.conformance import conform as run_suite

    device = {"runtime": runtime, "target": target, "precision": precision}
    raise typer.Exit(run_suite(device, options, plugin or [], python))


@app.command()
def job(
    file: Path,
    afresh: Annotated[bool, typer.Option("--afresh", help="Ignore a cached product.")] = False,
    threads: Annotated[int | None, typer.Option(help="The threads that it was given.")] = None,
    logged: Annotated[
        bool, typer.Option("--logged", help="As a rule does: write to its log, and exit 0.")
    ] = False,
    copies: Annotated[Path | None, typer.Option(hidden=True)] = None,
    on_node: Annotated[bool, typer.Option("--on-node", hidden=True)] = False,
) -> None:
    """Run one job from its file in results/plan. The first line of a job's log has this command."""
    from paceline.commands.job import run_job_file

    raise typer.Exit(run_job_file(file, threads, afresh, logged, copies, on_node))


@app.command()
def trace(
    file: Path,
    other: Annotated[Path | None, typer.Argument(help="A second trace, to diff against.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    perfetto: Annotated[Path | None, typer.Option(help="Write FILE's timeline here.")] = None,
) -> None:
    """Time by operator, on host and device, in a trace of any built-in runtime."""
    from paceline.measure.traces.loading import load_trace
    from paceline.measure.traces.timeline import timeline
    from paceline.render import trace_summary
    from paceline.store.artifacts import write_whole

    loaded = load_trace(file)
    if perfetto:
        if perfetto.resolve() in (file.resolve(), other and other.resolve()):
            raise PacelineError(f"--perfetto would overwrite the trace {perfetto}")
        write_whole(perfetto, timeline(loaded.events))
    first = trace_summary.summarize(loaded)
    found = (
        trace_summary.difference(first, trace_summary.summarize(load_trace(other)))
        if other
        else first
    )
    print(found.model_dump_json(indent=2) if as_json else trace_summary.describe(found))


@app.command()
def export(
    layout: Annotated[
        Literal["ort-csv"],
        typer.Option("--format", help="The columns of ONNX Runtime's benchmark."),
    ] = "ort-csv",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: print.")] = None,
    branch: Annotated[str | None, typer.Option(help="Needed if the run has several.")] = None,
    results: ResultsFolder = Path("results"),
) -> None:
    """Write the last run's timings in another tool's format."""
    from paceline.judge.result import read_result
    from paceline.render.ort_csv import ort_csv
    from paceline.store import outputs
    from paceline.store.artifacts import write_whole

    text = ort_csv(read_result(results / outputs.RESULT.name), results, branch)
    if output:
        write_whole(output, text)
    else:
        print(text, end="")


@functools.cache
def command() -> Callable[..., object]:
    return typer.main.get_command(app)


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(GC_THRESHOLD)
    # A terminal may lack a character of a model's or an operator's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command()(arguments)
    except (PacelineError, OSError) as error:
        cause = describe_os_error(error) if isinstance(error, OSError) else error
        print(f"paceline: {cause}", file=sys.stderr)
        sys.exit(2)
    finally:
        # This spares the collector a last walk through every library as the process ends.
        gc.freeze()
