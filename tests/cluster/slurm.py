"""A throwaway Slurm cluster of one node, with 64 pretend CPUs and 2 pretend GPUs.

`unshare --net python slurm.py JOBS_FILE COMMAND...` runs the command against it, with no network
but loopback, and then writes Slurm's own record of every job. It needs root, and Debian's
slurmctld, slurmd, slurm-client, munge and iproute2.
"""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NODE = "CPUs=64 RealMemory=64000 Gres=gpu:mock:2 Features=wide"
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare")


def configure(folder):
    node = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "paceline",
        "SlurmctldHost": f"{node}(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "node.pid",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        # No cgroups, which a container may not hand out.
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "MinJobAge": 3600,
        "GresTypes": "gpu",
        "NodeName": f"{node} NodeAddr=127.0.0.1 {NODE}",
        "PartitionName": "batch Nodes=ALL Default=YES State=UP",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    (folder / "slurm.conf").write_text("\n".join([*lines, "PartitionName=cards Nodes=ALL", ""]))
    (folder / "gres.conf").write_text(f"Name=gpu Type=mock File={folder}/card[0-1]\n")
    for index in range(2):
        os.mknod(folder / f"card{index}", stat.S_IFCHR, os.stat(os.devnull).st_rdev)
    # Snakemake's job step clears every SLURM_ variable before it calls srun.
    srun = folder / "srun"
    srun.write_text(f'#!/bin/sh\nSLURM_CONF={folder}/slurm.conf exec {shutil.which("srun")} "$@"\n')
    srun.chmod(0o755)
    os.environ |= {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{folder}:{os.environ['PATH']}"}


def wait_for(is_ready):
    deadline = time.monotonic() + 60
    while not is_ready():
        assert time.monotonic() < deadline, "the cluster did not start"
        time.sleep(0.2)


def main(jobs_file, *command):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, getaddrinfo takes the machine to have no IPv4.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        configure(folder)

        def serve(*daemon):
            quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
            stack.callback(stack.enter_context(subprocess.Popen(daemon, **quiet)).terminate)

        (folder / "key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        serve("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_for((folder / "munge").exists)
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        wait_for(lambda: subprocess.getoutput("sinfo --noheader --format %T").endswith("idle"))
        status = subprocess.run(command).returncode
        Path(jobs_file).write_bytes(
            subprocess.check_output(["scontrol", "--oneliner", "show", "job"])
        )
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
