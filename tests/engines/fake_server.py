"""A completions server for a model whose next token depends only on the last one.

`vllm` is the dialect of a server with ids and probabilities, and `bare` that of one with neither.
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BARE_FIELDS = {"model", "prompt", "max_tokens", "temperature", "stream", "logprobs"}
parser = argparse.ArgumentParser()
for name in ("table", "host", "port", "model"):
    parser.add_argument(name)
parser.add_argument("--dialect", default="vllm")
parser.add_argument("--fault", default="")
parser.add_argument("--prompt-ms", type=float, default=10)
parser.add_argument("--token-ms", type=float, default=2)
parser.add_argument("--child-mb", type=int, default=0)
parser.add_argument("--pids")
options = parser.parse_args()
PIECES, ROWS = json.loads(Path(options.table).read_text())
if options.fault == "wrong":
    ROWS = ROWS[1:] + ROWS[:1]
if options.fault == "flat":
    ROWS = [[0.5 * value - 2 for value in row] for row in ROWS]
seen, one_at_a_time = set(), threading.Lock()


def named(token):
    return f"token_id:{token}"


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def begin(self, status, whole=None):
        self.send_response(status)
        if status == 307:
            self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(b"" if whole is None else json.dumps(whole).encode())

    def send(self, event):
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def do_GET(self):
        self.begin(200)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, is_bare = body["prompt"], options.dialect == "bare"
        if options.fault == "redirect" and self.path != "/elsewhere":
            return self.begin(307)
        if is_bare and (unknown := body.keys() - BARE_FIELDS):
            return self.begin(422, {"detail": f"Unexpected fields: {unknown}"})
        if is_bare and not isinstance(prompt, str):
            return self.begin(400, {"detail": "prompt must be a string"})
        ids = [PIECES.index(piece) for piece in prompt] if is_bare else prompt
        usage = {"prompt_tokens": len(ids) + (options.fault == "longer"), "completion_tokens": 1}
        if body.get("stream"):
            with one_at_a_time if options.fault == "serial" else contextlib.nullcontext():
                return self.stream(body, ids, usage)
        scores = [None, *(ROWS[a][b] for a, b in itertools.pairwise(ids)), 0.0]
        logprobs = {"token_logprobs": scores} if body.get("echo") else None
        return self.begin(200, {"choices": [{"text": "", "logprobs": logprobs}], "usage": usage})

    def stream(self, body, ids, usage):
        fault, count, token = options.fault, body["max_tokens"], ids[-1]
        is_cached = "cache" in fault and tuple(ids) in seen
        seen.add(tuple(ids))
        self.begin(200)
        time.sleep(0 if is_cached else options.prompt_ms / 1e3)
        time.sleep(count * options.token_ms / 1e3 if fault == "held back" else 0)
        count = min(count, 2) if fault == "early" else count
        for index in range(count):
            if index == 2 and fault in ("crash", "hang", "error", "cut"):
                return self.misbehave()
            time.sleep(options.token_ms / 1e3 if index and fault != "held back" else 0)
            row = ROWS[token]
            likeliest = sorted(range(len(row)), key=lambda each: -row[each])
            token = int(next(iter(body.get("logit_bias", likeliest))))
            choice = {"text": PIECES[token], "finish_reason": None}
            if index == count - 1:
                choice["finish_reason"] = "length" if count == body["max_tokens"] else "stop"
            if body.get("logprobs") and options.dialect == "vllm":
                top = {named(each): row[each] for each in likeliest[: body["logprobs"]]}
                choice["logprobs"] = {"tokens": [named(token)], "top_logprobs": [top]}
                choice["logprobs"]["token_logprobs"] = [row[token]]
            self.send({"choices": [choice]})
        if "stream_options" in body:
            cached = {"cached_tokens": (len(ids) - 1) * (is_cached and fault == "cache")}
            usage |= {"completion_tokens": count, "prompt_tokens_details": cached}
            self.send({"choices": [], "usage": usage})
        return self.wfile.write(b"data: [DONE]\n\n")

    def misbehave(self):
        print("out of blocks", flush=True)
        if options.fault == "crash":
            os.kill(os.getpid(), signal.SIGABRT)
        if options.fault == "hang":
            time.sleep(600)
        if options.fault == "error":
            self.send({"error": {"message": "the engine died"}})


def note_pid():
    if options.pids:
        Path(options.pids, str(os.getpid())).touch()


if options.fault == "no start":
    sys.exit("no such architecture")
note_pid()
ready, say_ready = os.pipe()
# This helper leaves its parent and its session, as a daemon does.
if not os.fork():
    os.setsid()
    if not os.fork():
        held = b"x" * (options.child_mb << 20)
        note_pid()
        os.write(say_ready, b".")
        time.sleep(600)
    os._exit(0)
os.read(ready, 1)
host = "127.0.0.2" if options.fault == "elsewhere" else options.host
ThreadingHTTPServer((host, int(options.port)), Handler).serve_forever()
