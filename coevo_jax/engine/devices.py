"""Choices that depend on the hardware: precision, how many candidates fit, and the compilation cache."""

import contextlib
import functools
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import psutil

from coevo_jax.checkpoints import cache_dir

_HEADROOM = 0.85  # For the allocator's fragments and the small programs.


def use_compilation_cache() -> None:
    """Keep compiled programs between starts, unless JAX already has a place for them."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = cache_dir() / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Whoever can write here can run code.
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
    """The bytes that JAX may use on the device."""
    return int((device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total)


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
                if "RESOURCE_EXHAUSTED" not in str(error):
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
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
    }


def _processor() -> dict[str, str]:
    with contextlib.suppress(OSError):  # Only Linux has this file.
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return {}
