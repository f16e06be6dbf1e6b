"""The process that searches a run's unfinished samples. It ends before a judge starts, which frees the card."""

import contextlib
import dataclasses
import hashlib
import math
import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import jax
import numpy as np

from coevo_jax import methods
from coevo_jax.converted import read_tokenizer
from coevo_jax.data.images import file_hash, load_image
from coevo_jax.data.samples import Sample, check_box
from coevo_jax.engine import devices, lanes
from coevo_jax.engine.pursuit import pursue
from coevo_jax.engine.searcher import Searcher
from coevo_jax.errors import InputError, SearchError
from coevo_jax.hosts import Hosts
from coevo_jax.models import store
from coevo_jax.models.own import OwnEncoder
from coevo_jax.processes.child import emit
from coevo_jax.runs.audit import save_changed
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import ModelInfo, Original, Record
from coevo_jax.search import checks
from coevo_jax.settings import Settings

_PATIENCE = 7 * 24 * 3600  # Seconds that a host which is done waits for the slowest.


class Worker:
    """Several samples go to one device each. A single sample has its population spread over all devices."""

    def __init__(
        self, run: str, weights: str | None, model: dict[str, str], settings: dict[str, Any], hosts: dict[str, Any]
    ) -> None:
        self.hosts = Hosts(**hosts)
        if self.hosts.hosts > 1:
            # This waits for every host, and host 0 creates the run folder before it joins.
            address = self.hosts.coordinator
            jax.distributed.initialize(
                address,
                self.hosts.hosts,
                self.hosts.host,
                cluster_detection_method="deactivate",  # Under Slurm, JAX would take one card a host.
                coordinator_bind_address=address,
                shutdown_timeout_seconds=_PATIENCE,
            )
        devices.use_compilation_cache()
        self.folder = RunFolder(run)
        self.folder.require_same(settings, self.folder.dataset)
        self.folder.require_same_model(ModelInfo(**model))
        samples, stored = self.folder.dataset.samples, self.folder.info.execution
        given = Settings(**settings)
        # A resumed run computes as it began, so that its images are those of an unbroken one.
        self.precision = stored.get("precision") or devices.precision(given.precision, jax.local_devices()[0])
        chunk = min(filter(None, (stored.get("chunk"), given.chunk)), default=None)
        self.settings = dataclasses.replace(given, chunk=chunk)

        together = len(samples) == 1
        mine = samples if together else samples[self.hosts.host :: self.hosts.hosts]
        self.pending = [sample for sample in mine if not self.folder.record_path(sample.id).exists()]
        self.share = len(mine)
        self.writes = not together or self.hosts.host == 0
        groups = [jax.devices()] if together else [[one] for one in jax.local_devices()[: max(len(self.pending), 1)]]
        self.own_weights: str | None = None
        with self._blaming_own_code():
            port, tokenizer, exact = self._load(methods.build(given), weights)
        if stored.get("own_weights", self.own_weights) != self.own_weights:
            raise InputError(f"{run} was searched with other weights of {given.method}: use those, or another --out")
        each = math.ceil(len(samples) / jax.device_count())
        self.searchers = [
            Searcher(port, tokenizer, self.settings, group, exact=exact, samples=each) for group in groups
        ]

    def _load(self, method: methods.Method, weights: str | None) -> tuple[Any, Any, Any]:
        """The model, its tokenizer, and its float32 port if a method that stops needs one besides."""
        if method.encoder:
            own = method.encoder()
            if not isinstance(own, OwnEncoder):
                raise checks.PartError(f"its encoder must give an OwnEncoder, not {checks.name_of(own)}")
            digests = (hashlib.sha256(np.asarray(leaf).tobytes()).digest() for leaf in jax.tree.leaves(own))
            self.own_weights, self.precision = hashlib.sha256(b"".join(digests)).hexdigest(), "the encoder's own types"
            return own, None, None
        folder, checks_apart = Path(str(weights)), method.loss.stops and self.precision != "float32"
        ports = store.load_ports(folder, [self.precision, *["float32"] * checks_apart], method.loss.language)
        return ports[self.precision], read_tokenizer(folder), ports["float32"] if checks_apart else None

    @contextlib.contextmanager
    def _blaming_own_code(self) -> Iterator[None]:
        """A fault in a user's method is bad input, and stops the run."""
        try:
            yield
        except (InputError, MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:
            # A full disk is not the method's fault, but a file that it cannot open is.
            if self.settings.method in methods.METHODS or (isinstance(error, OSError) and not checks.own_frames(error)):
                raise
            raise InputError(f"--method {self.settings.method}: {checks.explained(error)}") from error

    def plan(self) -> dict[str, Any]:
        """Settle the chunk size, and say how the search will run."""
        first = self.searchers[0]
        if first.wants_chunk:
            # The smallest box sets the chunk, since larger ones fall back to what fits them.
            for sample in sorted(self.folder.dataset.samples, key=lambda one: one.box.width * one.box.height):
                # A sample at fault is recorded when its turn comes.
                with self._blaming_own_code(), contextlib.suppress(InputError, SearchError):
                    first.choose_chunk(first.prepare(sample, load_image(sample.image)))
                    break
        for searcher in self.searchers:
            searcher.chunk = first.chunk
        execution = {"budget": first.protocol.budget(), "precision": self.precision, "chunk": first.chunk}
        return {
            "execution": execution | ({"own_weights": self.own_weights} if self.own_weights else {}),
            "hardware": devices.hardware(),
            "samples": self.share,
            "finished": self.share - len(self.pending),
            "steps": first.steps,
        }

    def run(self) -> None:
        """Search this host's samples, and wait for the other hosts."""
        pending: queue.SimpleQueue[Sample | None] = queue.SimpleQueue()
        for entry in [*self.pending, *[None] * len(self.searchers)]:
            pending.put(entry)

        def finish(searcher: Searcher, sample: Sample) -> lanes.Search[None]:
            record = yield from self._search(searcher, sample)
            if self.writes:
                self.folder.save_record(record)
            emit(id=sample.id, status=record.status, reason=record.reason)

        def work(searcher: Searcher) -> None:
            with self._blaming_own_code():
                lanes.run_all(searcher, (finish(searcher, sample) for sample in iter(pending.get, None)))

        # No `with`: after an error the parent ends this process, and must not wait for the other devices.
        pool = ThreadPoolExecutor(len(self.searchers))
        for future in as_completed([pool.submit(work, searcher) for searcher in self.searchers]):
            future.result()
        jax.distributed.shutdown()

    def _search(self, searcher: Searcher, sample: Sample) -> lanes.Search[Record]:
        """A fault of the sample is recorded. Any other, such as a full disk or a lost device, stops the run."""
        try:
            digest, pixels = file_hash(sample.image), load_image(sample.image)
            original = Original(sha256=digest, width=pixels.shape[1], height=pixels.shape[0])
            check_box(sample.box, original.width, original.height)
            changed, log = yield from pursue(
                searcher, sample, pixels, lambda turns, best: emit(id=sample.id, turns=turns, best=best)
            )
        except InputError as error:
            return Record(sample=sample, status="unreadable", reason=str(error))
        except SearchError as error:
            return Record(sample=sample, status="failed", reason=str(error), original=original)
        audit = save_changed(self.folder, sample, pixels, changed) if self.writes else None
        return Record(sample=sample, status="done", original=original, search=log, audit=audit)
