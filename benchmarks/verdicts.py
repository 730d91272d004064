"""How soon and how often a heat is right, beside the previous release and pyperf."""

import argparse
import contextlib
import dataclasses
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks import planted, rig
from benchmarks.cases import MODELS, Case
from benchmarks.peers import Answer, PreviousRelease, Pyperf
from benchmarks.recording import TOY_LAYERS
from paceline.analysis.evidence import Evidence
from paceline.measure.heat import runner_for
from paceline.measure.lending import lend, noise_of
from paceline.measure.pairs import ProcessPairs
from paceline.measure.sides import sides_of
from paceline.prepare.hardware import hardware_of


def case_of(model: str, percent: float) -> Case:
    if model != "toy":
        return Case.of(model).slower_by(percent) if percent else Case.of(model)
    sizes = TOY_LAYERS, TOY_LAYERS * (1 + percent / 100)
    project = rig.versus(*(planted.chain(Path(f"chain{n:g}.onnx"), n) for n in sizes), 1, {})
    return Case(project, sides_of(project.store.artifact(project.plan.cells[-1].heats[0].job)))


def up_to_the_soak_test(case: Case, **timing: float) -> tuple[Evidence, float]:
    """Run a heat's pairs as the stage does, lending and borrowing noise too."""
    job = case.cell.heats[0].job
    spec = dataclasses.replace(job.spec, comparisons=1, **timing)
    artifact = case.project.store.artifact(dataclasses.replace(job, spec=spec))
    noise = noise_of(hardware_of(job.device), case.sides)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        runner = runner_for(artifact, case.sides, [], Path(folder))
        pairs = ProcessPairs(runner, spec, lender=noise.lend, soak=None)
        seconds = pairs.run().seconds
    lend(pairs, noise)
    return pairs.evidence(), seconds


def describe(answers: list[Answer], truth: float) -> str:
    ratios = np.log([answer.ratio for answer in answers])
    text = f"{dict(Counter(answer.verdict for answer in answers))}; "
    text += f"median {np.median([answer.seconds for answer in answers]):.1f} s; "
    text += f"median ratio {np.exp(np.median(ratios)):.4f}, sd {ratios.std(ddof=1):.2%}"
    if answers[0].low is None:
        return text
    half = np.median([np.log(answer.high / answer.ratio) for answer in answers])
    covered = sum(answer.low <= truth <= answer.high for answer in answers)
    return f"{text}; half-width {half:.2%}; covers {truth:.4f} in {covered} of {len(answers)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*MODELS, "toy"])
    parser.add_argument("--percent", type=float, default=0, help="the planted slowdown")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--threshold", type=float, default=0.02)
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--previous-budget", type=float, help="default: the same")
    parser.add_argument("--hog", action="store_true")
    parser.add_argument("--alone", action="store_true", help="leave the other two out")
    options = parser.parse_args()
    rig.enter_work_folder()
    case, threshold = case_of(options.model, options.percent), options.threshold
    previous, pyperf = (None, None) if options.alone else (PreviousRelease(), Pyperf())
    answers: dict[str, list[Answer]] = {"heat": [], "previous release": [], "pyperf": []}
    if previous:
        # This waits until it is ready, which no trial should share the machine with.
        previous.compare(case.sides, threshold=0.5, budget_s=0.1)
    with rig.cpu_hog(options.hog):
        for _ in range(options.trials):
            found, seconds = up_to_the_soak_test(case, threshold=threshold, budget_s=options.budget)
            finding = found.latency.finding
            answers["heat"].append(Answer(finding.verdict, seconds, **vars(finding.interval)))
            if previous and pyperf:
                budget_s = options.previous_budget or options.budget
                theirs = previous.compare(case.sides, threshold=threshold, budget_s=budget_s)
                answers["previous release"].append(theirs)
                # It gets as many timed calls as the heat made.
                answers["pyperf"].append(pyperf.compare(case.sides, sum(found.calls), threshold))
            latest = (
                f"{a[-1].verdict} {a[-1].ratio:.4f} {a[-1].seconds:.1f} s"
                for a in answers.values()
                if a
            )
            print(f"  {len(found.pairs)} pairs:", "; ".join(latest), file=sys.stderr)
    print(vars(options))
    # Planted work comes out at another size than was asked for, so all the heats give the truth.
    heats = [answer.ratio for answer in answers["heat"] + answers["previous release"]]
    for name, given in (entry for entry in answers.items() if entry[1]):
        print(f"{name}: {describe(given, float(np.median(heats)) if options.percent else 1.0)}")


if __name__ == "__main__":
    main()
