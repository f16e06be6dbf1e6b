"""Keeping compiled programs between starts."""

import contextlib
import hashlib
from typing import Any

import jax
from jax._src import compilation_cache, lru_cache

from coevo_jax.support.files import cache_dir

_DIGEST_BYTES = 32


class _CheckedCache(lru_cache.LRUCache):
    """JAX's file cache, with a digest before each entry.

    JAX's own entries have no checksum, so a damaged one might be run. One that it cannot read it never replaces.
    """

    def get(self, key: str) -> bytes | None:
        stored = super().get(f"{key}-checked")
        if stored is None:
            return None
        digest, program = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(program).digest() == digest:
            return program
        (self.path / f"{key}-checked{lru_cache._CACHE_SUFFIX}").unlink(missing_ok=True)
        return None

    def put(self, key: str, value: bytes) -> None:
        super().put(f"{key}-checked", hashlib.sha256(value).digest() + value)


def use_compilation_cache() -> None:
    """Use the project's cache folder, unless JAX already has one. A cache that cannot be written only costs time."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = cache_dir() / "compiled"
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Whoever can write here can run code.
            jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    internals: Any = compilation_cache  # JAX has no public way to give it a cache.
    assert internals.LRUCache in (lru_cache.LRUCache, _CheckedCache)
    internals.LRUCache = _CheckedCache
