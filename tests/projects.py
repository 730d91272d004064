"""A user's folder, driven through the command line."""

import csv
import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
PACELINE = (sys.executable, "-m", "paceline")
# For tests that look at anything but a verdict.
HASTY = {"budget_s": 0.5, "threshold": 0.5}
# Enough for a change of 2× and more, on a busy machine too.
ENOUGH = {"budget_s": 30, "threshold": 0.3, "soak_s": 0.3}
# Twin branches are the cheapest way to get a real heat.
MEASURED = {"identical": "measure"}


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def jobs(self):
        """How many jobs of each rule ran, the target aside."""
        table = self.text.partition("Job stats:")[2].partition("\ntotal")[0]
        rows = re.findall(r"^(?!all )(\w+) +(\d+)$", table, re.MULTILINE)
        return Counter({rule: int(count) for rule, count in rows})


@dataclass
class Folder:
    path: Path
    cache: Path | None

    def __post_init__(self):
        (self.path / "config").mkdir(parents=True, exist_ok=True)

    def configure(self, models, timing=HASTY, **sections):
        models = [{"id": str(m)} if isinstance(m, str | Path) else m for m in models]
        config = {"models": models, "timing": MEASURED | timing, **sections}
        (self.path / "config/config.yaml").write_text(yaml.safe_dump(config))
        return self

    def start(self, *command, **variables):
        # With no bytecode, every job would compile the package again.
        variables = (
            os.environ
            | {"PYTHONDONTWRITEBYTECODE": ""}
            | variables
            | {"PACELINE_CACHE": str(self.cache or "")}
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.path, env=variables, text=True, **pipes)

    def call(self, *command, status=0, **variables):
        process = self.start(*command, **variables)
        out, err = process.communicate(timeout=500)
        assert status in (None, process.returncode), out + err
        assert "Traceback" not in err
        return Done(process.returncode, out, err)

    def paceline(self, *arguments, **options):
        return self.call(*PACELINE, *arguments, **options)

    def run(self, *arguments, **options):
        return self.paceline("run", *arguments, **options)

    def table(self, name, *keys):
        with (self.path / f"results/{name}.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        if not keys:
            return rows
        by_key = {tuple(row[key] for key in keys): row for row in rows}
        assert len(by_key) == len(rows)
        return {key if len(keys) > 1 else key[0]: row for key, row in by_key.items()}

    def read(self, name):
        return (self.path / name).read_text(encoding="utf-8")

    def provenance(self):
        cells = json.loads(self.read("results/result.json"))["cells"]
        return {cell["summary"]["branch"]: cell["provenance"] for cell in cells}
