"""Import timm from an environment of its own, beside the host's torch."""

import importlib
import importlib.util
import sys
from pathlib import Path
from unittest import mock

# timm imports these for its data loaders. Its models only test for one class of theirs.
TORCHVISION = (
    *("torchvision", "torchvision.ops", "torchvision.ops.misc", "torchvision.datasets"),
    *("torchvision.transforms", "torchvision.transforms.functional"),
)


def import_timm(folder: Path | None) -> None:
    """Call this before transformers is imported. Each torchvision fits one build of torch alone."""
    if not folder or "timm" in sys.modules:
        return
    sys.path.insert(0, str(folder))
    if importlib.util.find_spec("torchvision"):
        return
    stand_ins = {name: _StandIn() for name in TORCHVISION}
    sys.modules.update(stand_ins)
    try:
        importlib.import_module("timm")
    finally:
        for name in stand_ins:
            del sys.modules[name]
    from transformers.utils import import_utils

    # It remembers its answer, for which some releases also ask whether torchvision is there.
    import_utils.is_timm_available.cache_clear()
    with mock.patch.object(import_utils, "is_torchvision_available", lambda: True):
        import_utils.is_timm_available()


class _StandIn(mock.MagicMock):
    """It has every name. Those of classes are real classes, which timm can derive from."""

    def __getattr__(self, name: str) -> object:
        is_class = name[0].isupper() and not name.isupper() and name != "InterpolationMode"
        return type(name, (), {}) if is_class else super().__getattr__(name)
