"""Ask an interpreter what it holds."""

from pathlib import Path

from packaging.utils import canonicalize_name

from paceline.commands import output_of, variables_set_by
from paceline.measure.process import worker_variables
from paceline.records import Record

PROBE = Path(__file__).with_name("probe.py")


class Installed(Record):
    python_version: str
    packages: dict[str, str]
    module_file: Path | None


def probe(python: str, module: str, setup: tuple[str, ...] = ()) -> Installed:
    command = (python, "-I", PROBE, module)
    variables = worker_variables() | variables_set_by(setup)
    output = output_of(f"cannot run {python}", *command, variables=variables)
    # The last line, because start-up hooks may print.
    found = Installed.model_validate_json(output.splitlines()[-1])
    found.packages = dict(sorted((str(canonicalize_name(n)), v) for n, v in found.packages.items()))
    return found
