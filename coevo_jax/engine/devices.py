"""Choices that depend on the hardware: the precision, and how many candidates fit."""

import contextlib
import functools
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from coevo_jax.support import accelerators
from coevo_jax.support.child import tell
from coevo_jax.support.memory import host_limit

_HEADROOM = 0.85  # For the allocator's fragments and the small programs.


def warn_of_trouble() -> None:
    """Tell the user of two CUDAs, before they can crash the backend's start, and of a GPU that JAX does not use."""
    tell(accelerators.cuda_clash())
    if jax.default_backend() == "cpu":
        tell(accelerators.unused_by_jax())


def precision(asked: str, device: Any) -> str:
    """What "auto" means: bfloat16 where the device multiplies it natively. Elsewhere it is slower than float32."""
    if asked != "auto":
        return asked
    if device.platform == "cpu":
        gains = "bf16" in _processor().get("flags", "")  # avx512_bf16 or amx_bf16
    else:
        generation = str(getattr(device, "compute_capability", "")).split(".")[0]
        gains = not generation.isdigit() or int(generation) >= 8  # NVIDIA's cards have it from Ampere on.
    return "bfloat16" if gains else "float32"


def compiler_options(device: Any) -> dict[str, Any]:
    """For the search's program. XLA's own loops would use only half the width of AVX-512."""
    return {"xla_cpu_prefer_vector_width": 512} if device.platform == "cpu" else {}


def memory_limit(device: Any) -> int:
    """The most bytes that JAX may use on the device. On a GPU other programs may hold some of them."""
    return int((device.memory_stats() or {}).get("bytes_limit") or host_limit())


def out_of_memory(error: BaseException) -> bool:
    """Whether an error says that the device or the host had too little memory."""
    exhausted = isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)
    return exhausted or isinstance(error, MemoryError)


def bytes_of(tree: Any) -> int:
    """The size of a tree's arrays."""
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


@functools.lru_cache(maxsize=64)  # The analysis walks the whole program.
def memory_needed(program: Any) -> int:
    """The bytes that a compiled program needs on each device, its arguments included."""
    sizes = program.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(held + sizes.temp_size_in_bytes)


def largest_chunk(share: int, limit: int, compiled: Callable[[int], Any]) -> int | None:
    """The largest divisor of `share` whose program fits `limit` bytes, or None if not even one candidate fits.

    A remainder would put a second copy of the model into the program. Compiling is slow, so chunks that could not
    fit even if memory fell in proportion to the chunk are not tried.
    """
    room, least_each = limit * _HEADROOM, 0.0
    for chunk in range(share, 0, -1):
        if share % chunk == 0 and chunk * least_each <= room:
            try:
                needed = memory_needed(compiled(chunk))
            except jax.errors.JaxRuntimeError as error:  # Some compilers refuse a program that is too large.
                if not out_of_memory(error):
                    raise
                continue
            if needed <= room:
                return chunk
            least_each = needed / chunk
    return None


def hardware() -> dict[str, Any]:
    """What a run or a benchmark records about the machine."""
    return {
        "platform": jax.default_backend(),
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "processor": _processor().get("model name") or platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(host_limit() / 1e9, 1),
    }


def _processor() -> dict[str, str]:
    with contextlib.suppress(OSError):  # Only Linux has this file.
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return {}
