"""Print what an interpreter has installed. It runs as a script in that interpreter."""

import importlib.metadata
import importlib.util
import json
import os
import platform
import site
import sys
import sysconfig
from urllib.parse import unquote, urlparse


def code_elsewhere(sites: "list[str]") -> "list[str]":
    """List the folders that .pth files and editable installs add to the installed packages."""
    library = (sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED") or sites[0])
    folders = [p for p in sys.path if os.path.isdir(p) and p not in sites]
    folders = [p for p in folders if not p.startswith(library) or p.endswith("-packages")]
    for distribution in importlib.metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            root = unquote(urlparse(origin["url"]).path)
            # An import hook may serve it, and then no entry of the path leads there.
            if not any(f"{folder}/".startswith(f"{root}/") for folder in folders):
                folders.append(root)
    return folders


if __name__ == "__main__":
    module = importlib.util.find_spec(sys.argv[1])
    # Reverse the order, so that of two copies the one earlier on the path wins, as on import.
    distributions = reversed(list(importlib.metadata.distributions()))
    sites = site.getsitepackages()
    report = {
        "python_version": platform.python_version(),
        "packages": {d.metadata["Name"]: d.version for d in distributions if d.metadata["Name"]},
        "executable": os.path.realpath(sys.executable),
        "sites": [folder for folder in sites if folder in sys.path],
        "code_elsewhere": code_elsewhere(sites),
        "module_file": module.origin if module else None,
        "package_folders": list(module.submodule_search_locations or []) if module else [],
    }
    print("\n" + json.dumps(report))
