"""Stand-ins for the texts that may hold a secret: shell commands, and parts of URLs.

Whatever is written down holds the stand-in. Its digest lets the text be found again in the config.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

# A user name with no password is removed only from http(s) URLs: ssh://git@host holds no secret.
_USER = re.compile(
    r"(?P<start>https?://|[a-z]+://(?=[^/\s@]*:[^/\s]*@))(?P<text>[^/?\s]+|[^/\s:]+:[^/\s]+)@"
    r"(?P<host>[^/\s@]*)",
    re.IGNORECASE,
)
_QUERY = re.compile(
    r"(?P<start>[a-z]+://[^\s?\"'`<>\\]+\?)(?!hidden-[0-9a-f]{12})"
    r"(?P<text>[^\s#\"'`<>\\]*[^\s#\"'`<>\\,.:;)\]}])",
    re.IGNORECASE,
)
_FOR_SHELL = re.compile(r"<hidden ([0-9a-f]{12})(?:, sets [\w ]+)?>")
# `paceline ci` puts this before the base's own commands. It is in no config, and holds no secret.
INTO_BASE = re.compile(r"cd (results/base-checkout[\w@%+=:,./-]*|'results/base-checkout[^']*')")
_IN_URL = re.compile(r"(?:(?<=://)|(?<=\?))hidden-([0-9a-f]{12})")
_ASSIGNED = re.compile(r"(?:^|; |&& |\bexport )([A-Za-z_]\w*)=[^=\s]", re.MULTILINE)
# These are the keys of shell text, each under its parent: in a config, and in a job file.
_SHELL_KEYS = {("git", "build"), ("spec", "command")}

Change = Callable[[str], object]


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def stand_in(command: str) -> str:
    """Name shell text by its digest and the variables that it assigns."""
    if _is_public(command):
        return command
    names = " ".join(dict.fromkeys(_ASSIGNED.findall(command)))
    return f"<hidden {digest_of(command)}{f', sets {names}' if names else ''}>"


def conceal(data: Any) -> Any:
    """Put stand-ins into plain data, such that `reveal` can undo it."""

    def in_urls(text: str) -> str:
        return _hide_queries(_USER.sub(lambda m: f"{_hidden(m)}@{m['host']}", text))

    return _changed(data, stand_in, in_urls)


def reveal(data: Any, text_of: Callable[[str], str]) -> Any:
    """Replace each stand-in with the text that `text_of` gives for its digest."""

    def in_shell(text: str) -> str:
        return text_of(match[1]) if (match := _FOR_SHELL.fullmatch(text)) else text

    return _changed(data, in_shell, lambda text: _IN_URL.sub(lambda m: text_of(m[1]), text))


def private_texts(data: Any) -> tuple[list[str], list[str]]:
    """List the shell commands in plain data, and the private parts of its URLs."""
    commands: list[str] = []
    with_urls: list[str] = []
    _changed(data, commands.append, with_urls.append)
    parts = [part for text in with_urls for part in private_parts(text)]
    return [command for command in commands if not _is_public(command)], parts


def private_parts(text: str) -> Iterator[str]:
    yield from (match["text"] for match in _USER.finditer(text))
    yield from (match["text"] for match in _QUERY.finditer(without_users(text)))


def without_users(text: str) -> str:
    return _USER.sub(r"\g<start>\g<host>", text)


def redact(text: str) -> str:
    """Drop URLs' users and passwords. A query may choose what is fetched, so it leaves a digest."""
    return _hide_queries(without_users(text)) if "://" in text else text


def redacted(values: dict[str, Any]) -> dict[str, Any]:
    """Give plain data as others may see it."""
    return dict(_changed(values, stand_in, redact))


def shown_recipe(recipe: dict[str, str]) -> dict[str, str]:
    """Give a cell's recipe as others may see it. Older history records hold its shell text."""
    return {k: stand_in(v) if k in ("setup", "build") else redact(v) for k, v in recipe.items()}


def redact_pin(pin: str, asked: str) -> str:
    """Hide only the queries that were asked for, since no other could be put back."""
    typed = {match["start"]: match for match in _QUERY.finditer(without_users(asked))}
    return _QUERY.sub(
        lambda m: _hidden(typed[m["start"]]) if m["start"] in typed else m[0], without_users(pin)
    )


def sites_with_credentials(text: str) -> dict[str, str]:
    """Map each `https://host` that has credentials in the text to how it was written there."""
    return {without_users(match[0]): match[0] for match in _USER.finditer(text)}


def restore(text: str, original: str) -> str:
    """Put the original's credentials back into redacted text."""
    for match in _QUERY.finditer(without_users(original)):
        text = text.replace(_hidden(match), match[0])
    for site, written in sites_with_credentials(original).items():
        text = text.replace(f"{site}/", f"{written}/")
    return text


def _is_public(command: str) -> bool:
    return bool(_FOR_SHELL.fullmatch(command) or INTO_BASE.fullmatch(command))


def _hidden(match: re.Match[str]) -> str:
    return f"{match['start']}hidden-{digest_of(match['text'])}"


def _hide_queries(text: str) -> str:
    return _QUERY.sub(_hidden, text) if "?" in text else text


def _changed(data: Any, shell: Change, urls: Change, keys: tuple[object, object] = ("", "")) -> Any:
    """Copy plain data, with `shell` applied to its commands and `urls` to its texts with a URL."""
    if isinstance(data, str):
        return shell(data) if keys in _SHELL_KEYS else urls(data) if "://" in data else data
    if isinstance(data, dict):
        return {key: _changed(value, shell, urls, (keys[1], key)) for key, value in data.items()}
    if not isinstance(data, list | tuple):
        return data
    if keys[1] == "setup":
        return [shell(entry) if isinstance(entry, str) else entry for entry in data]
    return [_changed(entry, shell, urls) for entry in data]
