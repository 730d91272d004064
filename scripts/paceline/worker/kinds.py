"""Run one method of a kind of model, in the environment that has its packages."""

from __future__ import annotations

import json
import pickle
import sys
import traceback
from pathlib import Path

from paceline.plugins import Refusal
from paceline.plugins.loading import PluginSource, plugins_of
from paceline.support.errors import PacelineError
from paceline.support.factories import in_their_frames


def path_at(text: str) -> Path:
    return Path(text)


def main(lent: str, method: str, asked: str, reply: str) -> None:
    sys.path += filter(None, [lent])
    request = pickle.loads(Path(asked).read_bytes())
    kind = plugins_of((PluginSource(*request.spec.kind.source),)).kinds[request.spec.kind.name]
    try:
        answer = {"result": getattr(kind, method)(request)}
    except (Refusal, PacelineError) as refusal:
        answer = {"error": str(refusal)}
    except (Exception, SystemExit) as error:
        if kind.is_code:
            answer = {"error": in_their_frames(error)}
        else:
            traceback.print_exc()
            answer = {"error": f"{type(error).__name__}: {error}"}
    Path(reply).write_text(json.dumps(answer, default=vars), encoding="utf-8")
