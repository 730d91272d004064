"""Tell whether a stopped process was reading the clock, as a busy-wait mostly is. Linux only."""

from pathlib import Path


class ClockWatch:
    """The clock's code is the kernel's vDSO, and /proc says where a stopped thread is."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}")
        lines = (self._folder / "maps").read_text(errors="replace").splitlines()
        spans = (line.split()[0].split("-") for line in lines if line.endswith("[vdso]"))
        self._code = [range(*(int(end, 16) for end in span)) for span in spans]

    def is_on_clock(self) -> bool:
        # A thread that is not yet off its CPU has only the word `running` there.
        place = (self._folder / "syscall").read_text().split()[-1]
        return place.startswith("0x") and any(int(place, 16) in code for code in self._code)
