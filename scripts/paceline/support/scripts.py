"""Find the files that shell text names, without running it."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

LARGEST_SCRIPT = 1 << 20
# What follows `>` is written, and what follows `#` is never run.
_NOT_READ = re.compile(r">+\s*(\"[^\"]*\"|\S+)|(?<!\S)#.*")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s"'`=;&|<>()])+""")
_OWN_FOLDER = re.compile(r"""\$\(dirname (-- )?"?\$(0|\{?BASH_SOURCE(\[0\])?\}?)"?\)""")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_NOT_THE_USERS = ("/proc/", "/sys/", "/dev/", "/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/")


def files_named_in(
    text: str, variables: Mapping[str, str], runs_here: bool = True
) -> dict[Path, bool]:
    """Map each file that the text or its scripts name to whether the shell only sources it.

    Relative paths count only if the text runs in the working directory.
    """
    found: dict[Path, bool] = {}
    waiting = [(text, True)]
    while waiting:
        script, is_this_shell = waiting.pop()
        words = _words(_NOT_READ.sub(" ", script), variables)
        for before, word in zip(["", *words], words, strict=False):
            path = _file_of(word, variables)
            if path and path not in found and (runs_here or path.is_absolute()):
                is_sourced = before in (".", "source")
                found[path] = is_sourced and is_this_shell
                waiting.append((_shell_text(path, is_sourced), found[path]))
    return found


def _words(text: str, variables: Mapping[str, str]) -> list[str]:
    words = []
    for word in _WORD.findall(text):
        bare = re.sub("[\"']", "", word)
        if "$(" in word or "`" in word:
            words += _words(bare.replace("$(", " "), variables)
        else:
            expanded = _VARIABLE.sub(lambda m: variables.get(m[1] or m[2], m[0]), bare)
            words.append(os.path.expanduser(expanded))
    return words


def _file_of(word: str, variables: Mapping[str, str]) -> Path | None:
    if not os.path.isfile(word):
        program = None if "/" in word else shutil.which(word, path=variables.get("PATH", ""))
        # Of the programs on the path, only shell scripts are taken for the user's own.
        if not program or not _shell_text(Path(program)):
            return None
        word = program
    is_users = not word.startswith(_NOT_THE_USERS) and os.access(word, os.R_OK)
    return Path(word) if is_users and os.path.getsize(word) else None


def _shell_text(path: Path, is_sourced: bool = False) -> str:
    if path.stat().st_size > LARGEST_SCRIPT or not os.access(path, os.R_OK):
        return ""
    text = path.read_text(encoding="utf-8", errors="replace")
    # pip starts a Python program with these two lines where its interpreter's path is long.
    is_shell = re.match(r"#!.*\b(ba|da|z)?sh\b.*\n(?!'''exec')", text)
    if is_sourced or is_shell or path.suffix == ".sh":
        return _OWN_FOLDER.sub(lambda _: str(path.parent), text)
    return ""
