"""A real S3 server on loopback, and nodes that see neither the project nor the cache."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import boto3

ACCESS_KEY, SECRET_KEY = "MADEUPACCESSKEY7", "made/up+Secret0123456789abcdef"
PORTS = ("master.port", "volume.port", "filer.port", "s3.port")
# A job whose script matches the file `kill` is killed once it has started its own work.
SUBMIT = """
job=$(mktemp -d {nodes}/job.XXXXXX); cp "$1" "$job/script"; mkdir "$job/work"
hide='for hidden; do mount -t tmpfs none "$hidden" || exit; done; exec sh ../script'
(
  cd "$job/work"; setsid unshare --mount sh -c "$hide" sh {hidden} & pid=$!
  if grep -qsf {nodes}/kill ../script && rm {nodes}/kill; then
    until ls results/logs/*/*.log; do sleep 0.1; done; kill -KILL -$pid
  fi
  wait $pid; status=$?; cd ..; rm -rf work; echo $status >status
) >"$job/log" 2>&1 &
echo "$job"
"""
STATUS = (
    'case $(cat "$1/status" 2>&-) in "") echo running;; 0) echo success;; *) echo failed;; esac'
)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Cluster:
    def __init__(self, folder, weed):
        self.nodes, self._weed, self._data = folder / "nodes", weed, folder / "data"
        self.nodes.mkdir()
        self._data.mkdir()
        names = [*PORTS, *(f"{name}.grpc" for name in PORTS)]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.url = f"http://127.0.0.1:{self._ports['s3.port']}"
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (self._data / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.variables = {
            "SNAKEMAKE_STORAGE_S3_ACCESS_KEY": ACCESS_KEY,
            "SNAKEMAKE_STORAGE_S3_SECRET_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
        self.bucket = session.resource("s3", endpoint_url=self.url).Bucket("bench")

    def start(self):
        flags = {f"-{name}={port}" for name, port in self._ports.items()}
        flags |= {"-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"}
        flags |= {"-master.volumeSizeLimitMB=64", "-volume.max=50", "-s3.port.iceberg=0"}
        command = [self._weed, "server", "-dir=.", "-s3.config=s3.json", *flags]
        with (self._data / "log").open("a") as log:
            self._server = subprocess.Popen(command, cwd=self._data, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError):
                return socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
            assert time.monotonic() < deadline, "the store did not start"
            time.sleep(0.2)

    def stop(self):
        self._server.kill()
        self._server.wait()

    def flags(self, *hidden):
        places = {"nodes": shlex.quote(str(self.nodes)), "hidden": shlex.join(map(str, hidden))}
        (self.nodes / "submit").write_text(SUBMIT.format(**places))
        (self.nodes / "status").write_text(STATUS)
        return [
            *("--profile", "object-store", "--default-storage-prefix", "s3://bench/run"),
            *("--storage-s3-endpoint-url", self.url, "--jobs", "2"),
            *("--cluster-generic-submit-cmd", f"sh {self.nodes}/submit"),
            *("--cluster-generic-status-cmd", f"sh {self.nodes}/status"),
            *("--seconds-between-status-checks", "1"),
        ]

    def statuses(self):
        return [int(path.read_text()) for path in self.nodes.glob("job.*/status")]
