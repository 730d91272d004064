"""Keep the passwords and tokens in URLs out of all that is written down."""

import re

# ssh://git@host holds a user's name and no secret, so only http(s) loses a lone name.
_CREDENTIALS = re.compile(
    r"(?P<scheme>https?://|[a-z]+://(?=[^/\s@]*:[^/\s]*@))[^/\s]+@(?P<host>[^/\s@]*)", re.IGNORECASE
)


def redact(text: str) -> str:
    return _CREDENTIALS.sub(r"\g<scheme>\g<host>", text)


def sites_with_credentials(text: str) -> dict[str, str]:
    """Each `https://host` in the text that came with credentials, and how it was written."""
    return {redact(match[0]): match[0] for match in _CREDENTIALS.finditer(text)}


def restore(text: str, original: str) -> str:
    """Put the original's credentials back into redacted text."""
    for site, written in sites_with_credentials(original).items():
        text = text.replace(f"{site}/", f"{written}/")
    return text
