"""A script that runs llama.cpp's converter, which must be on the path.

It was written for transformers 4. In a config of version 5 it would find no RoPE settings, and
would silently write the defaults.
"""

import importlib
from typing import Any


def with_older_keys(config: dict[str, Any]) -> dict[str, Any]:
    if text := config.get("text_config"):
        config = config | {"text_config": with_older_keys(text)}
    given = config.get("rope_parameters") or {}
    rope = dict(given.get("full_attention", given))
    own = {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    scaling = {} if rope.get("rope_type", "default") == "default" else {"rope_scaling": rope}
    return config | own | scaling


if __name__ == "__main__":
    converter = importlib.import_module("convert_hf_to_gguf")
    load = converter.ModelBase.load_hparams
    converter.ModelBase.load_hparams = staticmethod(lambda *given: with_older_keys(load(*given)))
    converter.main()
