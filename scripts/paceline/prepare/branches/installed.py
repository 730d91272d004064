"""Ask an interpreter what it has installed."""

from pathlib import Path

from packaging.utils import canonicalize_name

from paceline.store.records import Record
from paceline.support.commands import output_of, variables_set_by, worker_variables
from paceline.support.errors import PacelineError

PROBE = Path(__file__).with_name("probe.py")
TRIAL = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[2:]))
try:
    __import__(sys.argv[1])
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""


class Installed(Record):
    python_version: str
    packages: dict[str, str]
    executable: Path
    # Packages are installed in the first folders, and only linked to the second.
    sites: list[Path]
    code_elsewhere: list[Path]
    module_file: Path | None
    # A namespace package has no file, and may lie in several folders.
    package_folders: list[Path] = []

    @property
    def module_folders(self) -> list[Path]:
        return [self.module_file.parent] if self.module_file else self.package_folders

    @property
    def own_code(self) -> list[Path]:
        """List the module's files alone. A single file shares its folder with anything."""
        is_one_file = self.module_file and not self.module_file.name.startswith("__init__.")
        return [self.module_file] if self.module_file and is_one_file else self.module_folders


def probe(python: str, module: str, setup: tuple[str, ...] = ()) -> Installed:
    variables = worker_variables() | variables_set_by(setup)
    output = output_of(f"cannot run {python}", python, "-I", PROBE, module, variables=variables)
    # Read only the last line, because start-up hooks may print too.
    found = Installed.model_validate_json(output.splitlines()[-1])
    found.packages = dict(sorted((str(canonicalize_name(n)), v) for n, v in found.packages.items()))
    return found


def try_import(python: str, module: str, setup: tuple[str, ...], blocked: tuple[str, ...]) -> None:
    """Check that the module imports: packages can install and still not work together."""
    variables = worker_variables() | variables_set_by(setup)
    command = (python, "-I", "-c", TRIAL, module, *blocked)
    try:
        output_of(f"{module} cannot be imported", *command, variables=variables)
    except PacelineError as error:
        # A card's libraries may be only on its node, or come with the device's `setup`.
        if "cannot open shared object file" not in str(error):
            raise
