"""Planted faults and harmless changes in real models and in a runtime, and which of them block."""

import argparse
import functools
import os
from collections import Counter
from unittest import mock

from benchmarks import graph_mutations, other_mutations, rig
from paceline.diagnose.faults import diagnosis
from paceline.store.records import Diagnosis

GROUPS = {name: functools.partial(graph_mutations.trials, name) for name in graph_mutations.MODELS}
GROUPS |= {
    "checkpoint": other_mutations.checkpoint,
    "runtime-answers": other_mutations.runtime_answers,
    "runtime-tokens": other_mutations.runtime_tokens,
    "runtime-late": other_mutations.runtime_late,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"default: {' '.join(GROUPS)}")
    for name in parser.parse_args().groups or GROUPS:
        rig.enter_work_folder()
        os.makedirs(f"mutations/{name}", exist_ok=True)
        os.chdir(f"mutations/{name}")
        tally = Counter[tuple[bool, bool]]()
        # The search for the wrong node takes most of the time, and `locating` measures it.
        with mock.patch.object(diagnosis, "diagnose", return_value=Diagnosis(cause="not sought")):
            for is_fault, what, is_blocked in GROUPS[name]():
                tally[is_fault, is_blocked] += 1
                mark = "" if is_fault == is_blocked else "MISSED " if is_fault else "FALSE BLOCK "
                print(f"  {mark}{what}", flush=True)
        faults, harmless = (tally[kind, True] + tally[kind, False] for kind in (True, False))
        caught, flagged = tally[True, True], tally[False, True]
        print(f"{name}: {caught} of {faults} faults and {flagged} of {harmless} others block")


if __name__ == "__main__":
    main()
