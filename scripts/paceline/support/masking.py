"""Keep secrets out of what other programs print, which may echo a command or a variable."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from paceline.support.credentials import private_parts, private_texts, redact, stand_in

MASK = "***"
# A shorter word would match all over a log. One that is named as a secret may be a little shorter.
SHORTEST, SHORTEST_NAMED, LONGEST_PLAIN = 6, 4, 20
_SECRET = r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|bearer|[_-](?:key|pass|pwd|auth))"
_NAMED = re.compile(rf"""{_SECRET}["']?[=: ]+(?:"([^"]+)"|'([^']+)'|([^\s"';]+))""", re.IGNORECASE)
_WORD = re.compile(r"[^\s\"'`=:,;&|<>(){}\[\]\\]+")
# These are what a message needs to be of use: variables' names, flags, and programs' names.
_NAMES = re.compile(
    r"\$\{?\w+|\b[A-Za-z_]\w*=(?=[^=\s])|(?<!\S)--?[A-Za-z][a-z_-]*(?![^\s=])"
    r"|(?:^|; |&& )[a-z./_-]+(?!\S)",
    re.MULTILINE,
)
_PLAIN = re.compile(r"[A-Z]?[a-z]{0,12}([_.][a-z]{1,12})*|[\d.]{1,7}|\d+(\.\d+)+")

_replacements: dict[str, str] = {}
# Each is told what this process learns, for another process that writes its log.
listeners: list[Callable[[dict[str, str]], object]] = []


def scrub(text: str) -> str:
    for secret in sorted(_replacements, key=len, reverse=True):
        # A URL's own secrets are left to `redact`, which keeps it readable.
        if secret in text and secret in (text := redact(text)):
            text = text.replace(secret, _replacements[secret])
    return redact(text)


def mask_texts_of(data: Any) -> None:
    """From now on, mask what the shell commands and URLs in plain data may give away."""
    commands, parts = private_texts(data)
    for command in commands:
        lines = (line.strip() for line in command.splitlines())
        learn({line: stand_in(command) for line in lines if " " in line and line[SHORTEST:]})
        _mask(_secrets_in(command))
        used = re.findall(r"\$\{?(\w+)", command)
        mask_values({name: os.environ[name] for name in used if name in os.environ})
    _mask(word for part in parts for word in _of_url(part))


def mask_values(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if re.search(f"{_SECRET}$", name, re.IGNORECASE) and value[SHORTEST_NAMED - 1 :]:
            _mask([] if os.path.exists(value) else [value, *value.splitlines()])
        # An exported function is code, whose words are no more secret than a program's.
        if not name.startswith("BASH_FUNC_"):
            _mask(_odd_words(value))


def learn(replacements: dict[str, str]) -> None:
    if new := {text: shown for text, shown in replacements.items() if text not in _replacements}:
        _replacements.update(new)
        for listener in listeners:
            listener(new)


def _mask(words: Iterable[str]) -> None:
    learn({word: MASK for word in words if len(word) >= SHORTEST_NAMED})


def _secrets_in(command: str) -> Iterator[str]:
    for groups in _NAMED.findall(command):
        if (value := "".join(groups))[0] not in "$-" and not os.path.exists(value):
            yield value
    yield from (word for part in private_parts(command) for word in _of_url(part))
    yield from _odd_words(_NAMES.sub(" ", command))


def _of_url(part: str) -> Iterator[str]:
    for text in (part, unquote(part)):
        yield from _secrets_in(text.replace("&", " "))
        # This is a password, or a token that stands in the user's place.
        if "=" not in text or ":" in text:
            yield text.partition(":")[2] or text


def _odd_words(text: str) -> Iterator[str]:
    """Yield what is no ordinary word, number or existing path, and so may be a secret."""
    for word in _WORD.findall(text):
        known = word
        while known and not os.path.exists(os.path.expanduser(known)):
            known = known.rpartition("/")[0]
        for part in word.removeprefix(known).split("/"):
            is_plain = len(part) <= LONGEST_PLAIN and _PLAIN.fullmatch(part)
            if len(part) >= SHORTEST and (not is_plain or re.search(f"_{_SECRET}", part)):
                yield part
