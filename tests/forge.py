"""A local stand-in for the comments of GitHub's and GitLab's APIs, written from their docs."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

BOT = {"login": "github-actions[bot]", "type": "Bot"}
ROUTES = {
    "github": ("/repos/o/r/issues/7/comments", "PATCH /repos/o/r/issues/comments/(\\d+)"),
    "gitlab": (
        "/projects/3/merge_requests/7/notes",
        "PUT /projects/3/merge_requests/7/notes/(\\d+)",
    ),
}


class Forge(HTTPServer):
    def __init__(self, site="github"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.site, self.url = site, f"http://127.0.0.1:{self.server_port}"
        self.comments, self.labels, self.is_read_only = [], [], False
        # Each is a status, headers and a message, and takes the place of the next write's reply.
        self.obstacles = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, body, writer):
        key = "user" if self.site == "github" else "author"
        self.comments.append({"id": len(self.comments), "body": body, key: writer})

    def answer(self, method, target, body):
        path, query = urlsplit(target).path, parse_qs(urlsplit(target).query)
        (listing, one), writer = ROUTES[self.site], BOT if self.site == "github" else {"id": 5}
        refusal = 403, {}, {"message": "Resource not accessible by integration"}
        if path == "/user":
            return refusal if self.site == "github" else (200, {}, writer)
        if path == "/repos/o/r/pulls/7":
            return 200, {}, {"labels": [{"name": name} for name in self.labels]}
        if (method, path) == ("GET", listing):
            size, page = (
                min(100, int(query.get("per_page", [30])[0])),
                int(query.get("page", [1])[0]),
            )
            link = f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'
            headers = {"Link": link} if self.comments[size * page :] else {}
            return 200, headers, self.comments[size * (page - 1) : size * page]
        if self.obstacles or self.is_read_only:
            return self.obstacles.pop(0) if self.obstacles else refusal
        if len(body["body"]) > 65_536:
            return 422, {}, {"message": "Body is too long (maximum is 65536 characters)"}
        if (method, path) == ("POST", listing):
            self.add(body["body"], writer)
            return 201, {}, self.comments[-1]
        if found := re.fullmatch(one, f"{method} {path}"):
            self.comments[int(found[1])]["body"] = body["body"]
            return 200, {}, self.comments[int(found[1])]
        return 404, {}, {"message": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, headers, reply = 401, {}, {"message": "Bad credentials"}
        if self.headers["Authorization"] == "Bearer secret":
            status, headers, reply = self.server.answer(self.command, self.path, body)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_PUT = do_GET

    def log_message(self, *_):
        pass
