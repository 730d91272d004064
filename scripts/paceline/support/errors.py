"""The one exception that users see, and the hints that go into its messages."""

import difflib
import errno
import re
from collections.abc import Iterable

NAMES_AND_NUMBERS = re.compile(r"\S*/\S*|'[^']*'|`[^`]*`|\{[^}]*\}|\d+")
ALIKE, COMPARED_CHARACTERS = 0.8, 400
# A list of choices is longer than one of examples.
SHOWN_NAMES, MOST_LISTED = 5, 20


class PacelineError(Exception):
    """A fault that its message explains, so it is shown without a traceback."""


def suggest(word: object, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(str(word).lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"choose from: {', '.join(known)}"


def nearest(key: str, known: Iterable[str]) -> str:
    return f"the nearest is `{difflib.get_close_matches(key, list(known), 1, 0)[0]}`"


def are_alike(message: str, other: str) -> bool:
    """Say whether two messages tell of one failure, whatever their names and numbers."""
    ours, theirs = (NAMES_AND_NUMBERS.sub("", t)[-COMPARED_CHARACTERS:] for t in (message, other))
    return ours == theirs or difflib.SequenceMatcher(None, ours, theirs, False).ratio() >= ALIKE


def describe_os_error(error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return f"the disk is full: free some space, and run again ({error})" if is_full else str(error)


def shortened(names: list[str], between: str = ", ", most: int = SHOWN_NAMES) -> str:
    return between.join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
