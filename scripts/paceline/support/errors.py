"""The one exception that users see, and the hints that go into its messages."""

import difflib
import errno
from collections.abc import Iterable


class PacelineError(Exception):
    """A fault that its message explains, so it is shown without a traceback."""


def suggest(word: object, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(str(word).lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"choose from: {', '.join(known)}"


def nearest(key: str, known: Iterable[str]) -> str:
    return f"the nearest is `{difflib.get_close_matches(key, list(known), 1, 0)[0]}`"


def describe_os_error(error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return f"the disk is full: free some space, and run again ({error})" if is_full else str(error)
