"""Where the workflow's own files are: in a checkout, or inside the installed package."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent
_BUNDLED = PACKAGE / "bundled"
WORKFLOW_ROOT = _BUNDLED if _BUNDLED.is_dir() else PACKAGE.parent.parent
LAUNCHER = PACKAGE / "worker" / "launch.py"
ENVS = WORKFLOW_ROOT / "envs"
SNAKEFILE = str(WORKFLOW_ROOT / "Snakefile")
DEFAULT_CONFIG = Path("config/config.yaml")
RESULTS = Path("results")
CACHE = RESULTS / "cache"
LOCK = Path("paceline.lock")
BISECT = RESULTS / "bisect"
