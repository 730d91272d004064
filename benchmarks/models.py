"""How often a heat decides, and is right, on a real model: idle, and then beside a CPU hog."""

import argparse
import sys
from collections import Counter

import numpy as np

from benchmarks import rig
from benchmarks.cases import MODELS, Case, in_whole_calls


def shown(trial: rig.Trial) -> rig.Trial:
    row = trial.row
    found = f"{row.ratio:.4f} [{row.ci_low:.4f}, {row.ci_high:.4f}] {row.verdict}"
    spent = f"{len(trial.pairs)} pairs in {row.heat_s:.0f} s, steal {trial.steal:.0%}"
    print(f"  {found}, {spent}", file=sys.stderr)
    return trial


def describe(trials: list[rig.Trial], truth: float) -> str:
    rows = [trial.row for trial in trials]
    ratios = [row.ratio for row in rows]
    covered = sum(row.ci_low <= truth <= row.ci_high for row in rows)
    half_width = np.median([np.log(row.ci_high / row.ci_low) / 2 for row in rows])
    methods = Counter(row.method_reason or row.method for row in rows)
    return (
        f"{dict(Counter(row.verdict for row in rows))}; "
        f"mean_latency {dict(Counter(trial.mean.verdict for trial in trials))}, "
        f"in doubt {sum(bool(trial.mean.doubt) for trial in trials)}; "
        f"passes check {sum(not trial.blocks for trial in trials)}; "
        f"covers {truth:.4f} in {covered} of {len(rows)}; "
        f"median ratio {np.median(ratios):.4f}, sd {np.std(ratios, ddof=1):.2%}, "
        f"half-width {half_width:.2%}; p50 {np.median([r.baseline_p50_ms for r in rows]):.1f} ms; "
        f"median heat {np.median([row.heat_s for row in rows]):.1f} s, "
        f"longest {max(row.heat_s for row in rows):.1f} s; {dict(methods)}; "
        f"median steal {np.median([trial.steal for trial in trials]):.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--percent", type=float, default=0, help="the planted slowdown")
    parser.add_argument("--threshold", type=float, default=0.02)
    parser.add_argument("--budget", type=float, nargs="+", default=[40])
    parser.add_argument("--trials", type=int, default=20, help="on the idle machine")
    parser.add_argument("--loaded", type=int, default=20, help="trials beside the hog")
    parser.add_argument("--whole", action="store_true", help="turn slices off")
    options = parser.parse_args()
    rig.enter_work_folder()
    print(vars(options))
    case = Case.of(options.model)
    if options.percent:
        case = case.slower_by(options.percent)
    for budget_s in options.budget:
        timing = {"threshold": options.threshold, "budget_s": budget_s, "slices": not options.whole}
        truth = 1.0
        for is_loaded, count in ((False, options.trials), (True, options.loaded)):
            with rig.cpu_hog(is_loaded):
                trials = [shown(case.heat(**timing)) for _ in range(count)]
            if options.percent and not is_loaded:
                # Whole calls define the truth, and a sliced heat's stopping rule does not use them.
                truth, error = in_whole_calls([pair for t in trials for pair in t.pairs])
                print(f"the truth, from all the idle heats' whole calls: {truth:.4f} ± {error:.4f}")
            if trials:
                machine = "loaded" if is_loaded else "idle"
                print(f"{budget_s:g} s, {machine}: {describe(trials, truth)}", flush=True)


if __name__ == "__main__":
    main()
