"""The script of every rule: make the one call that the rule's `call` param holds."""

import os
import pickle
import pkgutil
import signal
import sys
from typing import Any


def main(job: Any) -> None:
    package_parent, call = job.params.call
    sys.path.insert(0, package_parent)
    from paceline.errors import PacelineError, describe_os_error
    from paceline.worker.lifetime import die_with

    die_with(os.getppid())
    # Nothing needs tidying, and Python's own handler would print a traceback for each job.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    function, arguments = pickle.loads(call)
    try:
        pkgutil.resolve_name(function)(*arguments)
    except OSError as error:
        sys.exit(f"paceline: {describe_os_error(error)}")
    except PacelineError as error:
        sys.exit(f"paceline: {error}")


if __name__ == "__main__":
    main(globals()["snakemake"])
