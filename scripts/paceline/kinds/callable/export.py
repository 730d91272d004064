"""Call a factory, and keep its callable's examples and answers. It runs in the branch's Python."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from paceline.plugins import Exported, Request
from paceline.plugins.interference import distance
from paceline.plugins.records import EXAMPLE, EXPECTED, INPUTS
from paceline.runtimes.python.adapter import answers
from paceline.runtimes.python.values import EXAMPLES, Examples, Fields, packed, unpacked
from paceline.support.arrays import load_arrays, save_arrays
from paceline.support.errors import PacelineError
from paceline.support.factories import (
    RETURNS,
    imported,
    in_their_frames,
    is_callable_with_examples,
    kind_of,
)

FILE = "callable.json"
# Threads that add up in another order move an answer by less than this.
STEADY = 1e-5
COPIED = "it changes its arguments, so each timed call copies them first"
NO_ANSWER = "it returns no number and no text, so a wrong answer would not be seen"


def export(request: Request) -> Exported:
    """A module is no failure here, since the planner runs this job to tell one from a callable."""
    name = request.spec.factory
    returned = imported(name, request.venv)()
    if not is_callable_with_examples(returned):
        return Exported(FILE, not_callable=f"`{name}` returned {kind_of(returned)}; {RETURNS}")
    function, own = returned[0], [e if type(e) is tuple else (e,) for e in returned[1]]
    if not own:
        raise PacelineError(f"`{name}` gave no example to call it with")
    try:
        examples = packed(own)
    except Exception as error:
        raise PacelineError(f"the examples of `{name}` must be fit to pickle: {error}") from None
    warnings = []
    theirs = load_arrays(request.baseline / INPUTS) if request.baseline else {}
    try:
        expected, changes_arguments = _answered(function, theirs.get(EXAMPLES, examples))
        examples = theirs.get(EXAMPLES, examples)
    except Exception as error:
        if EXAMPLES not in theirs:
            raise
        # If it fails on its own examples too, that is the error to show.
        expected, changes_arguments = _answered(function, examples)
        if not request.spec.may_take_own_examples:
            raise PacelineError(
                "it fails on the baseline's examples; if that is meant, set `may_differ: true`: "
                + in_their_frames(error)
            ) from None
        warnings.append("it fails on the baseline's examples, so the two are not fed the same")
    again = answers(function, unpacked(examples), changes_arguments)
    described = {"factory": name, "changes_arguments": changes_arguments}
    (request.folder / FILE).write_text(json.dumps(described), encoding="utf-8")
    (example := request.folder / EXAMPLE).mkdir()
    save_arrays(example / INPUTS, {EXAMPLES: examples})
    save_arrays(example / EXPECTED, expected)
    return Exported(
        FILE,
        warnings + [COPIED] * changes_arguments + [NO_ANSWER] * (len(expected) == 1),
        is_unseeded=distance(again, expected) > STEADY,
        examples=len(unpacked(examples)),
    )


def _answered(function: Callable[..., Any], examples: Any) -> tuple[dict[str, Any], bool]:
    """Give the answers, and say whether the calls change or use up their arguments."""
    used = unpacked(examples)
    first = answers(function, used, False)
    if not distance(_content(used), _content(unpacked(examples))):
        return first, False
    return answers(function, unpacked(examples), True), True


def _content(examples: Examples) -> dict[str, Any]:
    fields = Fields(is_lenient=True)
    for arguments in examples:
        streams = [a.tell() for a in arguments if hasattr(a, "getvalue") and not a.closed]
        fields.add([arguments, streams])
    return fields.arrays()
