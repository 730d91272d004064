"""The one exception that users see."""

import errno


class PacelineError(Exception):
    """A fault that its message explains, so it is shown without a traceback."""


def describe_os_error(error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return f"the disk is full: free some space, and run again ({error})" if is_full else str(error)
