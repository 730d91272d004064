"""What machine a heat runs on, and how busy it is."""

import os
import platform
import sys
from pathlib import Path

from paceline.prepare.hardware import cpu_name, hardware_id, read_setting
from paceline.store.records import Machine

CPUS = Path("/sys/devices/system/cpu")


def allowed_cpus() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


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
    for line in (read_setting(Path("/proc/self/cgroup")) or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            free += _cgroup_headroom(Path("/sys/fs/cgroup", controllers), Path(group.lstrip("/")))
    return int(min(free))


def _cgroup_headroom(root: Path, group: Path) -> list[int]:
    """List the free bytes under each limit from the group up. The page cache counts as free."""
    headroom = []
    for folder in (root / level for level in (group, *group.parents)):
        limit = read_setting(folder / "memory.max") or read_setting(
            folder / "memory.limit_in_bytes"
        )
        stat = dict(map(str.split, (read_setting(folder / "memory.stat") or "").splitlines()))
        if limit and limit.isdigit():
            headroom.append(int(limit) - int(stat.get("anon") or stat.get("total_rss") or 0))
    return headroom


class CpuUse:
    """Measures how much others use the allowed CPUs, from its creation until `shares`."""

    def __init__(self) -> None:
        self._start = self._seconds()

    def shares(self) -> dict[str, float]:
        """Call this after the workers have ended: only then does their time count as ours."""
        end = self._seconds()
        total, idle, steal, own = (b - a for a, b in zip(self._start, end, strict=True))
        if total <= 0:
            return {}
        return {"steal": steal / total, "foreign": max(0.0, total - idle - steal - own) / total}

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
