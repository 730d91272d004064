"""The script of every rule: make the one call that the rule's `call` param holds."""

import os
import pickle
import pkgutil
import sys
from typing import Any


def main(job: Any) -> None:
    package_parent, call = job.params.call
    sys.path.insert(0, package_parent)
    from paceline.worker.lifetime import die_with

    die_with(os.getppid())
    function, arguments = pickle.loads(call)
    pkgutil.resolve_name(function)(*arguments)


if __name__ == "__main__":
    main(globals()["snakemake"])
