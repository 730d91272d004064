"""Pin all sides to the same cores, because cores differ in speed, even from moment to moment."""

import contextlib
import os
import random
import sys
from pathlib import Path

from paceline.measure.machine import CPUS, allowed_cpus
from paceline.prepare.hardware import read_setting


def choose_cpus(count: int, rng: random.Random) -> list[int]:
    """Pick one hardware thread on each of `count` cores, of the fastest kind and on one socket."""

    def setting(cpu: int, name: str) -> str:
        return read_setting(CPUS / f"cpu{cpu}" / name) or ""

    cpus = allowed_cpus()
    # Shuffle again for each pair, so that one busy core spoils only some pairs.
    rng.shuffle(cpus)
    seen: list[str] = []
    rank = {}
    for cpu in cpus:
        core = setting(cpu, "topology/thread_siblings_list") or str(cpu)
        speed = setting(cpu, "cpu_capacity") or setting(cpu, "cpufreq/cpuinfo_max_freq") or "0"
        rank[cpu] = (seen.count(core), -int(speed), setting(cpu, "topology/physical_package_id"))
        seen.append(core)
    return sorted(cpus, key=rank.__getitem__)[:count]


def pin_threads(pid: int, cpus: list[int], is_caller: bool = True) -> None:
    """Give the calling thread the first CPU, and each of the busiest other threads its own.

    Threads that wake together are often put on one CPU, and a short turn is over before the
    scheduler spreads them. If the main thread is not the caller, the first CPU goes to another.
    """
    if sys.platform != "linux":
        return
    helpers = [task for task in Path(f"/proc/{pid}/task").glob("*") if task.name != str(pid)]
    helpers.sort(key=_cpu_time, reverse=True)
    places = {pid: cpus} | {int(task.name): cpus for task in helpers}
    workers = [*([pid] if is_caller else []), *(int(task.name) for task in helpers)]
    if len(workers) >= len(cpus) > 1:
        places |= {thread: [cpu] for thread, cpu in zip(workers, cpus, strict=False)}
    for thread, allowed in places.items():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, allowed)


def confine(pid: int, cpus: list[int]) -> None:
    """Keep a process's threads, and those that they start, on these CPUs."""
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), cpus)


def _cpu_time(task: Path) -> int:
    return int((read_setting(task / "schedstat") or "0").split()[0])
