"""Keep the passwords and tokens in URLs out of all that is written down."""

import json
import os
import re
import tempfile
from pathlib import Path

# A user name with no password is removed only from http(s) URLs: ssh://git@host holds no secret.
_CREDENTIALS = re.compile(
    r"(?P<scheme>https?://|[a-z]+://(?=[^/\s@]*:[^/\s]*@))[^/\s]+@(?P<host>[^/\s@]*)", re.IGNORECASE
)


# This variable names the private file that holds the current run's credentials.
VARIABLE = "PACELINE_CREDENTIALS"


class Credentials:
    """Takes the credentials out of job files, and hands them only to the jobs on this machine."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}

    def hide(self, text: str) -> str:
        return _CREDENTIALS.sub(self._stand_in, text) if "@" in text else text

    def share(self) -> None:
        """Write the credentials to a private file outside the project, until the run ends."""
        if self._stand_ins:
            self._file = tempfile.NamedTemporaryFile("w", prefix="paceline-")  # noqa: SIM115
            json.dump({hidden: real for real, hidden in self._stand_ins.items()}, self._file)
            self._file.flush()
            os.environ[VARIABLE] = self._file.name

    @staticmethod
    def reveal(text: str) -> str:
        """Put the credentials back. If the run's file is out of reach, URLs go without them."""
        if "@" not in text:
            return text
        file = Path(os.environ.get(VARIABLE, ""))
        known = json.loads(file.read_bytes()) if file.is_file() else {}
        return _CREDENTIALS.sub(lambda match: known.get(match[0]) or redact(match[0]), text)

    def _stand_in(self, match: re.Match[str]) -> str:
        hidden = f"{match['scheme']}hidden:{len(self._stand_ins)}@{match['host']}"
        return self._stand_ins.setdefault(match[0], hidden)


def redact(text: str) -> str:
    return _CREDENTIALS.sub(r"\g<scheme>\g<host>", text)


def redacted(values: dict[str, object]) -> dict[str, object]:
    # Put each value on its own line, so that no match runs from one value into the next.
    return dict(json.loads(redact(json.dumps(values, indent=0))))


def sites_with_credentials(text: str) -> dict[str, str]:
    """Map each `https://host` that has credentials in the text to how it was written there."""
    return {redact(match[0]): match[0] for match in _CREDENTIALS.finditer(text)}


def restore(text: str, original: str) -> str:
    """Put the original's credentials back into redacted text."""
    for site, written in sites_with_credentials(original).items():
        text = text.replace(f"{site}/", f"{written}/")
    return text
