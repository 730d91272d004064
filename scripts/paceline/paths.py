"""Where the workflow's own files are: in a checkout, or inside the installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_BUNDLED = _PACKAGE / "bundled"
WORKFLOW_ROOT = _BUNDLED if _BUNDLED.is_dir() else _PACKAGE.parent.parent
SNAKEFILE = str(WORKFLOW_ROOT / "Snakefile")
DEFAULT_CONFIG = Path("config/config.yaml")
