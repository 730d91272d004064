"""The members that released classes had. Each function gives the value of `Class.member`."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from paceline.plugins.loading import built_in
from paceline.plugins.scenario import SINGLE
from paceline.store.artifacts import outcome_file
from paceline.support.paths import PACKAGE
from paceline.workflow.pending import required_jobs


def side_phase(side: Any) -> str:
    return "" if side.scenario == SINGLE else str(side.scenario)


run_phase = side_phase


def device_builds_engines(device: Any) -> bool:
    return bool(device.shapes == "fixed")


def options_getattr(options: Any) -> Callable[[str], Any]:
    """Every device used to have the options of every runtime."""

    def get(name: str) -> Any:
        declared = (r.options[name] for r in built_in().runtimes.values() if name in r.options)
        if name not in (options.model_extra or {}) and (found := list(declared)):
            return found[-1].default
        return vars(BaseModel)["__getattr__"](options, name)

    return get


def hooks_required(hooks: Any) -> object:
    return required_jobs(hooks.project.plan)


def graph_outcomes(graph: Any) -> list[str]:
    return list(map(outcome_file, graph.project.plan.jobs.values()))


def graph_fetched(graph: Any) -> list[str]:
    return list(graph.every("download", "build", "environment")(None))


def graph_outcomes_to_compare(graph: Any) -> Callable[[Any], list[str]]:
    return lambda wildcards: graph.outcomes + graph.step_file("compare")(wildcards)


def graph_needs(graph: Any) -> Callable[[str], Callable[[Any], list[str]]]:
    def needs(wildcards: Any) -> list[str]:
        outcomes = map(outcome_file, graph.job_named(wildcards.job).needs.values())
        return [*outcomes, *graph.heat_before(wildcards), *graph.job_file(wildcards)]

    return lambda stage: needs


def graph_job(graph: Any) -> Callable[[str], Callable[[Any, int], tuple[str, bytes]]]:
    return lambda stage: lambda wildcards, threads: _call(f"{stage}/{wildcards.job}", threads)


def graph_step(graph: Any) -> Callable[[str], Callable[[Any, int], tuple[str, bytes]]]:
    return lambda step: lambda wildcards, threads: _call(f"{step}/run", threads)


def _call(name: str, threads: int) -> tuple[str, bytes]:
    """A copy of the released rules hands this to its own scripts/job.py, which unpickles it."""
    arguments = (Path(f"results/plan/{name}.json"), threads, False, True)
    call = ("paceline.workflow.job_command:run_job_file", arguments)
    return str(PACKAGE.parent), pickle.dumps(call)
