"""Which Hub models get from their id alone to verified cells, and with what error."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import rig
from paceline.config.validation import validate
from paceline.judge.collect import verified_rows
from paceline.prepare.lock import Lock
from paceline.workflow.loading import plan_project


def entry_for(name: str) -> dict[str, str]:
    """A class of transformers, such as CLIPModel, is made from its default config."""
    if "/" in name:
        return {"id": name}
    import transformers

    getattr(transformers, name).config_class(architectures=[name]).save_pretrained(name)
    return {"id": f"./{name}", "weights": "random"}


def try_model(name: str) -> bool:
    config, began = {"models": [entry_for(name)]}, time.monotonic()
    Path("config.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "paceline", "run", "--until", "verify"]
    subprocess.run([*command, "--configfile", "config.json"], capture_output=True)
    print(f"{name}, in {time.monotonic() - began:.0f} s")
    project, are_right = plan_project(validate(config), Lock(), save=False), []
    for row in verified_rows(project, with_losses=False).values():
        found = f"{row.status}, error {row.rel_error}, agreement {row.token_agreement}"
        told = f"failed: {row.reason[:400]}" if row.status == "failed" else found
        print(f"  {row.task} {row.shape}: {told}; left out {row.left_out}; {row.warnings}")
        are_right.append(row.status == "ok")
    sys.stdout.flush()
    return all(are_right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    names = parser.parse_args().models
    rig.enter_work_folder()
    print(f"{sum(map(try_model, names))} of {len(names)} verify")


if __name__ == "__main__":
    main()
