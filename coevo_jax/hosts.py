"""Which of several cooperating machines this one is, and the environments of the processes that run models."""

import dataclasses
import os

from coevo_jax.errors import InputError

# Page faults are slow, and a pass touches gigabytes. These make glibc keep freed memory and ask for huge pages.
_ALLOCATOR = ("hugetlb=1", "mmap_max=0", "arena_max=1", f"trim_threshold={2**40}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hosts:
    """Every host runs the same command, but for --host, on a run folder that all of them see."""

    hosts: int = 1
    """How many hosts share the run."""
    host: int = 0
    """This one's number, from 0. Host 0 creates the run, judges it and reports."""
    coordinator: str | None = None
    """ADDRESS:PORT at which host 0 listens for the others."""

    def check(self) -> None:
        if not 0 <= self.host < self.hosts:
            raise InputError(f"--host must be from 0 to --hosts minus 1, not {self.host} of {self.hosts}")
        if (self.hosts > 1) != bool(self.coordinator):
            raise InputError("--coordinator ADDRESS:PORT and --hosts 2 or more go together")
        if self.coordinator and not self.coordinator.rpartition(":")[2].isdigit():
            raise InputError(f"--coordinator must be ADDRESS:PORT, not {self.coordinator!r}")


def judge_environment() -> dict[str, str]:
    """Variables for a judge. PyTorch's idle threads would spin, and on a busy machine hold up those that have work."""
    return {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}


def compute_environment() -> dict[str, str]:
    """Variables for a process that runs a model at length. The user's own tunables come last, and so prevail."""
    tunables = [*(f"glibc.malloc.{setting}" for setting in _ALLOCATOR), os.environ.get("GLIBC_TUNABLES", "")]
    return {"GLIBC_TUNABLES": ":".join(filter(None, tunables))}
