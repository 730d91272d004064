"""Run a local run's jobs by forking one process that has imported what they need.

Starting Python and importing take far longer than most jobs do. Snakemake still decides what runs
when: a rule starts workflow/job_client.py, which waits here for as long as its job takes.
"""

import contextlib
import fcntl
import gc
import importlib
import marshal
import os
import select
import signal
import socket
import sys
import traceback

from paceline.commands import cli
from paceline.plan.stages import STAGES
from paceline.plugins.loading import built_in
from paceline.store.job_files import adapter_of
from paceline.store.records import Record

# torch reads its number of threads as it is imported, and is not safe to fork.
WITH_TORCH = ("corpus", "records")
FOR_MOST_JOBS = ("psutil", "paceline.workflow.stored_jobs", "paceline.prepare.models.graphs")


def serve(listener: socket.socket, stages: list[str]) -> None:
    """It ends when its standard input does, which the run holds open."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(cli.GC_THRESHOLD)
    _import_for(stages)
    signal.signal(signal.SIGCHLD, _reap)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                try:
                    listener.close()
                    _run_job(client)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)


def _import_for(stages: list[str]) -> None:
    own = (STAGES[name].function.partition(":")[0] for name in stages if name not in WITH_TORCH)
    for module in ("commands.job", "store.plan_file", "workflow.steps", "judge.collect", *own):
        importlib.import_module(f"paceline.{module}")
    for module in FOR_MOST_JOBS if stages else ():
        importlib.import_module(module)
    waiting = [Record]
    for record in waiting:
        record.model_rebuild()
        waiting += record.__subclasses__()
    for stage in STAGES.values():
        adapter_of(stage.spec)
    built_in()
    cli.command()
    # A child's collector would otherwise copy every page that it walks.
    gc.freeze()


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run_job(client: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream, given in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(given, stream)
        os.close(given)
    arguments, folder, variables = marshal.load(client.makefile("rb"))
    # The client sends nothing more, so this signal means that it was killed. So is the job then.
    signal.signal(signal.SIGIO, lambda *_: os._exit(1))
    fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    try:
        cli.main(arguments)
    except SystemExit as ending:
        sys.stdout.flush()
        client.send(bytes([int(ending.code or 0)]))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
