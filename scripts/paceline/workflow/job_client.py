"""Have commands/job_server.py run a `paceline` command as this process would, and end as it did.

It is started by its path, and imports as little as it can.
"""

import marshal
import os
import signal
import socket
import sys

SOCKET = "jobs"


def main(place: str, *arguments: str) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    folder, server = os.getcwd(), socket.socket(socket.AF_UNIX)
    # A socket's path may have only about a hundred bytes.
    os.chdir(place)
    server.connect(SOCKET)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(marshal.dumps((list(arguments), folder, dict(os.environ))))
    return (server.recv(1) or [1])[0]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
