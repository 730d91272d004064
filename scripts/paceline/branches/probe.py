"""Print what an interpreter has installed. It runs as a script in that interpreter."""

import importlib.metadata
import importlib.util
import json
import platform
import sys

if __name__ == "__main__":
    module = importlib.util.find_spec(sys.argv[1])
    # Reverse the order, so that of two copies the one earlier on the path wins, as on import.
    distributions = reversed(list(importlib.metadata.distributions()))
    report = {
        "python_version": platform.python_version(),
        "packages": {d.metadata["Name"]: d.version for d in distributions if d.metadata["Name"]},
        "module_file": module.origin if module else None,
        "package_folders": list(module.submodule_search_locations or []) if module else [],
    }
    print("\n" + json.dumps(report))
