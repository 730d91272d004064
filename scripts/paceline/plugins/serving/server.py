"""A server that a worker starts on the loopback interface, and the only way to send it requests."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from paceline.plugins.records import Refusal
from paceline.support import process_tree

HOST = "127.0.0.1"
# /proc/net writes HOST in these ways, for IPv4 and within IPv6.
LOOPBACK = ("0100007F", "0000000000000000FFFF00000100007F")
LISTENING = "0A"
STILL_LOADING = 503
QUOTED_LINES, QUOTED_CHARACTERS = 6, 400
DYING_S = 0.5


class Rejected(Refusal):
    """The server answered a request with an HTTP error."""

    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text
        self.what = f"answered {status}: {text[:QUOTED_CHARACTERS]}"
        super().__init__(f"the server {self.what}")


class Server:
    """It lives as long as this object. Its requests take no proxy, and follow no redirect."""

    def __init__(self, command_for: Callable[[str, int], list[str]]) -> None:
        """Start the command for a host and a port, and return once it is ready."""
        if sys.platform != "linux":
            raise Refusal("a server's processes can be followed only on Linux")
        with socket.socket() as free:
            free.bind((HOST, 0))
            self.port = free.getsockname()[1]
        name, *arguments = command_for(HOST, self.port)
        self.program = find_program(name)
        # It has no name, so nothing is left behind if the worker is killed.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        guard = [sys.executable, "-I", "-S", process_tree.__file__, process_tree.GUARD]
        self._guard = subprocess.Popen(
            [*guard, str(self._log.fileno()), self.program, *arguments],
            stdin=subprocess.PIPE,
            pass_fds=[self._log.fileno()],
            start_new_session=True,
        )
        self._await_ready()

    @property
    def processes(self) -> list[int]:
        return process_tree.descendants(self._guard.pid)

    @property
    def log(self) -> str:
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        with self._response(path, body) as (_, response):
            return json.loads(response.read())

    def stream(self, path: str, body: dict[str, Any]) -> tuple[int, list[tuple[int, Any]]]:
        """Return when the request was sent, and each event with the time at which it came."""
        with self._response(path, body) as (sent_ns, response):
            lines = [(time.perf_counter_ns(), line) for line in response]
            fields = [(ns, *line.partition(b":")[::2]) for ns, line in lines]
            events = [
                (ns, json.loads(value) if name == b"data" else {"error": value.decode().strip()})
                for ns, name, value in fields
                if name in (b"data", b"error") and value.strip() != b"[DONE]"
            ]
        for _, event in events:
            if not isinstance(event, dict) or event.get("error") or event.get("object") == "error":
                raise self.fault(f"streamed an error: {str(event)[:QUOTED_CHARACTERS]}")
        return sent_ns, events

    def fault(self, what: str) -> Refusal:
        """Give the error to raise. If the server has died, that is the cause of all else."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._guard.wait(DYING_S)
            names = {128 + number: number.name for number in signal.Signals}
            what = f"exited with status {status}"
            what = f"was killed by {names[status]}" if status in names else what
        ending = [line[:QUOTED_CHARACTERS] for line in self.log.splitlines()[-QUOTED_LINES:]]
        return Refusal(
            "\n".join([f"the server {what}" + "; its log ends:" * bool(ending), *ending])
        )

    @contextlib.contextmanager
    def _response(
        self, path: str, body: dict[str, Any] | None
    ) -> Iterator[tuple[int, http.client.HTTPResponse]]:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            try:
                # Once it has ended, another program may have taken its port.
                if self._guard.poll() is not None:
                    raise ConnectionError
                connection.connect()
                sent_ns = time.perf_counter_ns()
                connection.request(method, path, content, {"Content-Type": "application/json"})
                response = connection.getresponse()
                if response.status != 200:
                    raise Rejected(response.status, response.read().decode(errors="replace"))
                yield sent_ns, response
            except (OSError, http.client.HTTPException) as error:
                raise self.fault(f"broke off its answer ({error!r})") from None
            except ValueError as error:
                raise self.fault(f"sent something other than JSON ({error})") from None

    def _await_ready(self) -> None:
        """The host ends a worker that waits for too long."""
        while not (listeners := self._listeners()):
            if self._guard.poll() is not None:
                raise self.fault("ended")
            time.sleep(process_tree.POLL_S)
        if not set(listeners) <= self._sockets():
            raise self.fault(f"does not hold its port {self.port}: a process outside it does")
        if any(address not in LOOPBACK for address in listeners.values()):
            raise Refusal(f"the server listens on more than {HOST}: give its command `{{host}}`")
        while True:
            try:
                with self._response("/health", None):
                    return
            except Rejected as rejected:
                if rejected.status != STILL_LOADING:
                    return
            time.sleep(process_tree.POLL_S)

    def _listeners(self) -> dict[str, str]:
        """Map each socket that listens on the port to its address."""
        tables = (path.read_text() for path in Path("/proc/net").glob("tcp*"))
        ending = f":{self.port:04X}"
        rows = (line.split() for table in tables for line in table.splitlines() if ending in line)
        return {
            f"socket:[{row[9]}]": row[1].removesuffix(ending)
            for row in rows
            if row[3] == LISTENING and row[1].endswith(ending)
        }

    def _sockets(self) -> set[str]:
        found = set()
        for pid in self.processes:
            with contextlib.suppress(OSError):
                for name in os.listdir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(OSError):
                        found.add(os.readlink(f"/proc/{pid}/fd/{name}"))
        return found


def find_program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise Refusal(
            f"there is no program `{name}`: give the branch `conda`, `pip` or `git`, or a `setup` "
            "that puts it on the PATH"
        )
    return os.path.abspath(path)
