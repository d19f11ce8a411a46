"""Identifies a job's process, so that others on its host detect its death before the lease ends."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, Field

# A process's start time is computed from the boot time, which moves when the clock is adjusted.
_START_TIME_TOLERANCE_SECONDS = 2


class JobOwner(BaseModel, frozen=True, serialize_by_alias=True):
    """The aliases are the keys of the stored format."""

    host_id: str = Field(alias="machine")
    """Processes with the same `host_id` share one PID namespace."""
    pid: int
    start_time: float = Field(alias="started")

    @classmethod
    def from_current_process(cls) -> Self:
        host_id, process = socket.gethostname(), psutil.Process()
        with suppress(OSError):
            host_id += Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            host_id += str(Path("/proc/self/ns/pid").readlink())
        return cls(machine=host_id, pid=process.pid, started=process.create_time())

    def is_known_dead(self, observer: JobOwner) -> bool:
        """Return False if the process is alive, or if `observer` cannot tell."""
        if self.host_id != observer.host_id:
            return False
        try:
            process = psutil.Process(self.pid)
            is_reused = abs(process.create_time() - self.start_time) > _START_TIME_TOLERANCE_SECONDS
            return is_reused or process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)
