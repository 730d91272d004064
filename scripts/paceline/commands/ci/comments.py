"""Keep one comment up to date, on a GitHub pull request or a GitLab merge request."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from paceline.commands.ci.forge import github_event
from paceline.commands.ci.run import SUMMARY
from paceline.support.errors import PacelineError

LONGEST_COMMENT = 65_536
CUT = "\n\nThis was cut to fit a comment. The job's summary has all of it."
TRIES, TIMEOUT_S = 4, 30
# GitHub asks for at least a minute where a limit names no time. A longer wait is not worth a job.
USUAL_WAIT_S, LONGEST_WAIT_S = 60, 300


class Refused(PacelineError):
    """The token may not do that."""


@dataclass(frozen=True)
class Thread:
    """The comments of one pull request, and how its site's API differs from the other's."""

    api: str
    token: str
    comments: str
    # One comment's path is this one, followed by its id.
    each: str
    update_method: str
    # These are the keys of a comment's writer, and of that writer's name.
    writer: tuple[str, str]

    def post(self, marker: str, body: str) -> str:
        if (own := next(self._ours(marker), None)) is None:
            ask(self.token, "POST", self.api + self.comments, {"body": body})
            return "Posted the comment."
        ask(self.token, self.update_method, f"{self.api}{self.each}/{int(own)}", {"body": body})
        return "Updated the comment."

    def _ours(self, marker: str) -> Iterator[int]:
        """Anyone can write the marker, so the writer counts too."""
        url, (key, name) = f"{self.api}{self.comments}?per_page=100", self.writer
        try:
            own = ask(self.token, "GET", f"{self.api}/user").json()[name]
        except Refused:
            # A job's own token is no user's, and writes as a bot.
            own = None
        while url:
            reply = ask(self.token, "GET", url)
            for comment in (c for c in reply.json() if (c.get("body") or "").startswith(marker)):
                writer = comment.get(key) or {}
                if writer.get(name) == own if own else writer.get("type") == "Bot":
                    yield comment["id"]
            url = reply.links.get("next", {}).get("url", "")
            if url and urlsplit(url)[:2] != urlsplit(self.api)[:2]:
                raise PacelineError("the next page is on another site, which gets no token")


def ask(token: str, method: str, url: str, body: dict[str, str] | None = None) -> Any:
    headers = {"Authorization": f"Bearer {token}", "User-Agent": "paceline"}
    for attempt in range(1, TRIES + 1):
        reply = requests.request(method, url, json=body, headers=headers, timeout=TIMEOUT_S)
        wait_s = _wait_for(reply, attempt)
        # A post that met a server's error may have been made, so it is not made again.
        if wait_s is None and reply.status_code >= 500 and method != "POST":
            wait_s = attempt
        if wait_s is None or wait_s > LONGEST_WAIT_S or attempt == TRIES:
            break
        time.sleep(wait_s)
    if reply.ok:
        return reply
    cause = f"{reply.status_code}, {' '.join(reply.text.split())[:200]}"
    if wait_s is None and reply.status_code in (403, 404):
        raise Refused(cause)
    raise PacelineError(cause)


def _wait_for(reply: Any, attempt: int) -> float | None:
    """Give the seconds that a rate limit asks for, or None if the reply is no such limit."""
    if reply.status_code not in (403, 429):
        return None
    if (after := reply.headers.get("retry-after", "")).isdecimal():
        return float(after)
    if reply.headers.get("x-ratelimit-remaining") == "0":
        return max(1.0, float(reply.headers.get("x-ratelimit-reset", 0)) - time.time() + 1)
    is_limit = reply.status_code == 429 or "rate limit" in reply.text.lower()
    return USUAL_WAIT_S * attempt if is_limit else None


def thread_here() -> Thread | None:
    variables = os.environ
    if pull := github_event().get("pull_request"):
        issues = f"/repos/{variables['GITHUB_REPOSITORY']}/issues"
        paths = f"{issues}/{int(pull['number'])}/comments", f"{issues}/comments"
        token = variables.get("GITHUB_TOKEN", "")
        return Thread(variables["GITHUB_API_URL"], token, *paths, "PATCH", ("user", "login"))
    if number := variables.get("CI_MERGE_REQUEST_IID"):
        project = variables.get("CI_MERGE_REQUEST_PROJECT_ID") or variables["CI_PROJECT_ID"]
        notes = f"/projects/{project}/merge_requests/{int(number)}/notes"
        token = variables.get("GITLAB_TOKEN", "")
        return Thread(variables["CI_API_V4_URL"], token, notes, notes, "PUT", ("author", "id"))
    return None


def post_summary(key: str, page: str) -> str:
    """Say what became of the comment. The check's verdict never depends on that."""
    if not SUMMARY.exists():
        raise PacelineError(f"there is no {SUMMARY}: run `paceline ci` first")
    marker = f"<!-- paceline: {quote(key, safe='')} -->\n"
    link = f"\n[The full report]({quote(page, safe=':/?&=#%')})\n" if page else ""
    # A space of no width keeps a decorator in an error from notifying a user of that name.
    body = marker + SUMMARY.read_text(encoding="utf-8").replace(" @", " @\u200b") + link
    if len(body) > LONGEST_COMMENT:
        body = body[: LONGEST_COMMENT - len(CUT + link)] + CUT + link
    try:
        if not (thread := thread_here()):
            return "No comment was posted: this is no pull request."
        if not thread.token:
            return "No comment was posted: set GITHUB_TOKEN or GITLAB_TOKEN."
        return thread.post(marker, body)
    except Refused as refusal:
        return (
            f"No comment was posted: the token may not write one ({refusal}). A fork's never may; "
            "otherwise give the job `pull-requests: write`. The job's summary has the verdict."
        )
    except (PacelineError, requests.RequestException, LookupError) as error:
        return f"No comment was posted, so an earlier one may be out of date: {error}"
