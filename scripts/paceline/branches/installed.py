"""Ask an interpreter what it holds."""

from pathlib import Path

from packaging.utils import canonicalize_name

from paceline.commands import output_of, variables_set_by, worker_variables
from paceline.errors import PacelineError
from paceline.records import Record

PROBE = Path(__file__).with_name("probe.py")
# OpenVINO's converter would report its import to Intel.
TRIAL = """
import sys
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
try:
    __import__(sys.argv[1])
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""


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


def try_import(python: str, module: str, setup: tuple[str, ...] = ()) -> None:
    """Packages can resolve and install, and still not work together."""
    variables = worker_variables() | variables_set_by(setup)
    try:
        output_of(
            f"{module} cannot be imported", python, "-I", "-c", TRIAL, module, variables=variables
        )
    except PacelineError as error:
        # A card's libraries may be only on its node, or come with the device's `setup`.
        if "cannot open shared object file" not in str(error):
            raise
