"""What GitHub or GitLab says of the change: its base, and how to reach the repository."""

import base64
import json
import os
from pathlib import Path
from typing import Any

from paceline.prepare.branches.git import Settings, commit_named, git
from paceline.support.errors import PacelineError

GITLAB_BASES = (
    "CI_MERGE_REQUEST_TARGET_BRANCH_SHA",
    "CI_MERGE_REQUEST_DIFF_BASE_SHA",
    "CI_COMMIT_BEFORE_SHA",
)
# These are the variables of each site's address and token, and the user name that goes with it.
SITES = (
    ("GITHUB_SERVER_URL", "GITHUB_TOKEN", "x-access-token"),
    ("CI_SERVER_URL", "GITLAB_TOKEN", "oauth2"),
)


def github_event() -> dict[str, Any]:
    path = os.environ.get("GITHUB_EVENT_PATH")
    return json.loads(Path(path).read_bytes()) if path else {}


def token_access() -> Settings:
    """Let git use the job's token, on its own site alone."""
    settings = []
    for site, token, user in ((*map(os.environ.get, names), user) for *names, user in SITES):
        if site and token:
            key, secret = f"http.{site}/.extraheader", f"{user}:{token}".encode()
            # An empty value drops the header that the checkout may have left.
            settings += [
                (key, ""),
                (key, f"Authorization: Basic {base64.b64encode(secret).decode()}"),
            ]
    return settings


def base_commit(given: str | None, access: Settings | None = None) -> str:
    """Find the base, and fetch it if a shallow checkout lacks it. No ref is written."""
    base = given or _base_of_event()
    try:
        return commit_named(".", base)
    except PacelineError:
        depth = ["--depth=1"] if git(".", "rev-parse", "--is-shallow-repository") == "true" else []
        quietly = ("--quiet", "--no-tags", "--refmap=", "--no-recurse-submodules")
        git(".", "fetch", *quietly, *depth, "--", "origin", base, settings=access)
        return commit_named(".", "FETCH_HEAD")


def _base_of_event() -> str:
    event, variables = github_event(), os.environ
    if variables.get("GITHUB_EVENT_NAME") == "pull_request_target":
        raise PacelineError("pull_request_target checks out the base, so use `on: pull_request`")
    header = git(".", "cat-file", "commit", "HEAD").partition("\n\n")[0].splitlines()
    parents = [line.split()[1] for line in header if line.startswith("parent ")]
    if pull := event.get("pull_request"):
        # GitHub checks out a merge with the base as it is now, which the event may lag behind.
        return str(parents[0] if parents[1:] == [pull["head"]["sha"]] else pull["base"]["sha"])
    named = [event.get("before"), event.get("merge_group", {}).get("base_sha")]
    named += map(variables.get, GITLAB_BASES)
    if base := next((name for name in named if name and name.strip("0")), None):
        return str(base)
    sources = (variables.get(name) for name in ("GITHUB_EVENT_NAME", "CI_PIPELINE_SOURCE"))
    is_on_main = variables.get("CI_COMMIT_BRANCH", "") == variables.get("CI_DEFAULT_BRANCH")
    # On another branch, the last commit would be only a part of the change.
    if parents and ("schedule" in sources or is_on_main):
        return parents[0]
    raise PacelineError("this is no pull request, merge request or push, so give --base REF")
