"""What the reports' words mean, for a reader who has not read the docs."""

import re

from paceline.gate.objection import NOT_COMPARED, NOT_SHOWN

OF_STATES = {
    "failed": "it did not build or did not run",
    "inaccurate": "its answers are wrong",
    "no counterpart": "a branch lacks this cell",
    NOT_COMPARED: "a part of it was never set against the baseline",
    "slower": "it was shown to take more time",
    "worse mean": "its typical call is no slower, but its calls take more time in total",
    "worse metric": "another figure, such as memory or load time, was shown to be worse",
    NOT_SHOWN: "the measurements could not rule out real harm, so it blocks",
    "inconclusive": "the measurements scatter too much to say if it changed",
    "faster": "it was shown to take less time",
    "waived": "the config accepts this change for now",
    "same": "any change is too small to matter",
    "ok": "it ran, and its answers are right",
    "skipped": "it cannot run on this device",
}
OF_TERMS = {
    "cell": "one model at one input shape, on one device and branch",
    "heat": "one measurement in which the baseline and the branch take turns",
    "pairs": "fresh processes, one for the baseline and one for the branch",
    "p50": "the median time of a call",
    "rel_error": "how far the answers are from the right ones, as a fraction",
}
# These are the states whose names do not say enough.
UNCLEAR = ("no counterpart", "worse mean", "worse metric", NOT_SHOWN, "inconclusive", "waived")
OF_COMMANDS = {
    "paceline reduce": "cut the model down to the few operators that show the fault",
    "paceline trace": "compare the two sides' time in each operator",
    "paceline job": "run the step that failed again, by itself",
}


def used_in(text: str) -> dict[str, str]:
    """Explain the words that a text uses and that a newcomer would not know."""
    known = {state: OF_STATES[state] for state in UNCLEAR} | OF_TERMS
    return {word: said for word, said in known.items() if re.search(rf"(?<![/\w]){word}s?\b", text)}


def purpose_of(command: str) -> str:
    return next((said for start, said in OF_COMMANDS.items() if command.startswith(start)), "")
