"""`paceline fetch`: all that needs the site's token before a check. It runs none of the change."""

import os
import re

import requests

from paceline.commands.ci import trees
from paceline.commands.ci.comments import ask
from paceline.commands.ci.forge import base_commit, github_event, token_access
from paceline.support.errors import PacelineError

ACCEPTING_LABEL = "paceline-accept"
# The ref of a merge queue's entry ends in the number of its pull request, and a commit.
QUEUED = re.compile(r"/pr-(\d+)-[0-9a-f]+$")


def fetch(base: str | None) -> str:
    trees.keep_out_of_git()
    commit = base_commit(base, token_access())
    trees.checked_out(commit, trees.working_tree(), token_access())
    if _is_queued_with_label() and (outputs := os.environ.get("GITHUB_OUTPUT")):
        with open(outputs, "a", encoding="utf-8") as file:
            file.write("accepted=true\n")
    return f"Checked out the base {commit[:10]}."


def _is_queued_with_label() -> bool:
    """The event of a merge queue has no labels, so they are asked for."""
    if not (found := QUEUED.search(github_event().get("merge_group", {}).get("head_ref", ""))):
        return False
    api, repository = os.environ["GITHUB_API_URL"], os.environ["GITHUB_REPOSITORY"]
    try:
        pull = ask(
            os.environ.get("GITHUB_TOKEN", ""), "GET", f"{api}/repos/{repository}/pulls/{found[1]}"
        )
        return any(label["name"] == ACCEPTING_LABEL for label in pull.json()["labels"])
    except (PacelineError, requests.RequestException) as error:
        raise PacelineError(f"cannot read the labels of the pull request: {error}") from None
