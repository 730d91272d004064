"""Start the worker from its path.

`python -I launch.py PARENT_PID REPLY_FD` serves the host.
`python launch.py kind ...` runs a method of a kind of model.
`python launch.py check RUNTIME TARGET [PRECISION]` checks a device, with no host at all.
"""

import importlib
import importlib.util
import sys
from pathlib import Path


def main() -> None:
    # Our modules would hide a branch's of the same name. `-P` does this only from Python 3.11.
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    # The package's parent folder may be the host's site-packages, so it stays off sys.path.
    root = Path(__file__).absolute().parent.parent
    spec = importlib.util.spec_from_file_location("paceline", root / "__init__.py")
    assert spec and spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    if sys.argv[1:2] == ["check"]:
        sys.exit(importlib.import_module("paceline.worker.conformance").main(sys.argv[2:]))
    if sys.argv[1] == "kind":
        sys.exit(importlib.import_module("paceline.worker.kinds").main(*sys.argv[2:]))
    parent_pid, reply_fd = map(int, sys.argv[1:])
    importlib.import_module("paceline.support.lifetime").die_with(parent_pid)
    importlib.import_module("paceline.worker.service").serve(reply_fd)


if __name__ == "__main__":
    main()
