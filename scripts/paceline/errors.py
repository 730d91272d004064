"""The one exception that users see."""


class PacelineError(Exception):
    """A fault that its message explains, so it is shown without a traceback."""
