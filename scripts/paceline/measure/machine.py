"""What machine a heat runs on, and how busy it is."""

import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

from paceline.prepare.hardware import cpu_name, hardware_id, read_setting
from paceline.store.records import Machine

CPUS = Path("/sys/devices/system/cpu")
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_cpus() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """A container may see every CPU, and be stopped whenever it has used the time of a few."""
    limits = [len(allowed_cpus())]
    for folder in _cgroups("cpu"):
        old = (read_setting(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        quota, period = (read_setting(folder / "cpu.max") or "").split() or old
        if quota and period and quota.isdigit():
            limits.append(max(1, int(quota) // int(period)))
    return min(limits)


def describe_machine() -> Machine:
    cpus = allowed_cpus()
    return Machine(
        cpu=cpu_name(),
        hardware=hardware_id(),
        system=f"{platform.system()} {platform.release()}",
        affinity=cpus,
        governor=read_setting(CPUS / f"cpu{cpus[0]}/cpufreq/scaling_governor"),
        load=os.getloadavg()[0],
    )


def free_memory() -> int:
    """Return the bytes available without swapping, within a container's or cluster job's limit."""
    import psutil

    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        limit = read_setting(folder / "memory.max") or read_setting(
            folder / "memory.limit_in_bytes"
        )
        stat = _counters(folder / "memory.stat")
        # The page cache counts as free.
        if limit and limit.isdigit():
            free.append(int(limit) - (stat.get("anon") or stat.get("total_rss") or 0))
    return int(min(free))


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's group and of each above it, in either version."""
    for line in (read_setting(OWN_CGROUPS) or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (CGROUPS / controllers / level for level in (own, *own.parents))


def _counters(path: Path) -> dict[str, int]:
    return {name: int(n) for name, n in map(str.split, (read_setting(path) or "").splitlines())}


def _throttling() -> list[tuple[int, int]]:
    """For each group, count the scheduler's periods, and those in which it was stopped."""
    stats = (_counters(folder / "cpu.stat") for folder in _cgroups("cpu"))
    return [(stat.get("nr_periods", 0), stat.get("nr_throttled", 0)) for stat in stats]


class CpuUse:
    """Measures how much others use the allowed CPUs, from its creation until `shares`."""

    def __init__(self) -> None:
        self._start, self._periods = self._seconds(), _throttling()

    def shares(self) -> dict[str, float]:
        """Call this after the workers have ended: only then does their time count as ours."""
        end = self._seconds()
        total, idle, steal, own = (b - a for a, b in zip(self._start, end, strict=True))
        if total <= 0:
            return {}
        both = zip(self._periods, _throttling(), strict=False)
        return {
            "steal": steal / total,
            "foreign": max(0.0, total - idle - steal - own) / total,
            "throttled": max(((d - b) / max(1, c - a) for (a, b), (c, d) in both), default=0.0),
        }

    @staticmethod
    def _seconds() -> tuple[float, float, float, float]:
        import psutil

        every = psutil.cpu_times(percpu=True)
        cpus = [every[index]._asdict() for index in allowed_cpus() if index < len(every)]

        def spent(*states: str) -> float:
            return float(sum(cpu.get(state, 0.0) for cpu in cpus for state in states))

        idle, steal = spent("idle", "iowait"), spent("steal")
        total = idle + steal + spent("user", "nice", "system", "irq", "softirq")
        return total, idle, steal, sum(os.times()[:4])
