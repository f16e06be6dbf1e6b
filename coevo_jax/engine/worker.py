"""The process that searches a run's unfinished samples. It ends before a judge starts, which frees the card."""

import contextlib
import dataclasses
import hashlib
import math
import queue
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import jax
import numpy as np

from coevo_jax import defences, methods
from coevo_jax.data.images import load_image
from coevo_jax.data.samples import Sample
from coevo_jax.engine import devices, scheduler
from coevo_jax.engine.cache import use_compilation_cache
from coevo_jax.engine.executor import Executor
from coevo_jax.engine.sample_search import search_sample
from coevo_jax.errors import InputError, SearchError
from coevo_jax.hosts import Hosts
from coevo_jax.models import ports
from coevo_jax.models.own import OwnEncoder
from coevo_jax.models.weight_cache import read_tokenizer
from coevo_jax.runs.audit import finished_record
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.kills import Marks
from coevo_jax.runs.records import Record, RunInfo, Status, load_original
from coevo_jax.search import checks
from coevo_jax.settings import Settings
from coevo_jax.support import own_code
from coevo_jax.support.child import emit, tell, when_orphaned

_SEARCH = ("coevo-jax", "jax", "jaxlib")  # The versions on which a search's image depends.
_PATIENCE = 7 * 24 * 3600  # Seconds that a host which is done waits for the slowest.


class Worker:
    """Several samples go to one device each. A single sample has its population spread over all devices."""

    def __init__(
        self,
        run: str,
        weights: str | None,
        info: dict[str, Any],
        hosts: dict[str, Any],
        token: str,
        defence: str | None = None,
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
        devices.warn_of_trouble()
        self.folder, asked = RunFolder(run).through(defence), RunInfo(**info)
        self.folder.require_same(asked)
        if defence and defences.code_digest(defences.check(defence)) != self.folder.info.defence_code.get(defence):
            raise InputError(f"the file of --defence {defence} on this host is not the one that {run} was begun with")
        self.marks = Marks(self.folder.results, token)
        when_orphaned.append(self.marks.withdraw)
        began_with = self.folder.info.versions
        self.versions = {name: asked.versions[name] for name in _SEARCH if asked.versions[name] != began_with.get(name)}
        if self.versions:
            changes = (f"{name} {now}, not {began_with.get(name)}" for name, now in self.versions.items())
            tell(f"This run goes on under other versions than it began with ({'; '.join(changes)}). Its records say so")
        samples, stored = self.folder.dataset.samples, self.folder.info.execution
        given = methods.through(Settings(**asked.settings), defence)
        # A resumed run computes as it began, so that its images are those of an unbroken one.
        self.precision = stored.get("precision") or devices.precision(given.precision, jax.local_devices()[0])
        self.settings = dataclasses.replace(given, chunk=given.chunk or stored.get("chunk"))

        together = len(samples) == 1
        if together and self.hosts.hosts > 1:  # A program that spans hosts hangs if it is read from the cache.
            jax.config.update("jax_enable_compilation_cache", False)
        use_compilation_cache()
        mine = samples if together else samples[self.hosts.host :: self.hosts.hosts]
        pending = {sample.id for sample in self.folder.pending()}
        self.pending = [sample for sample in mine if sample.id in pending]
        self.share = len(mine)
        self.writes = not together or self.hosts.host == 0
        groups = [jax.devices()] if together else [[one] for one in jax.local_devices()[: max(len(self.pending), 1)]]
        self.own_weights: str | None = None
        with self._blaming_own_code():
            method = methods.build(given)
            port, tokenizer, exact = self._load(method, weights)
        if stored.get("own_weights", self.own_weights) != self.own_weights:
            raise InputError(f"{run} was searched with other weights of {given.method}: use those, or another --out")
        each = math.ceil(len(samples) / jax.device_count())
        self.executors = [
            Executor(port, tokenizer, self.settings, method, group, exact=exact, samples=each, defence=defence)
            for group in groups
        ]

    def _load(self, method: methods.Method, weights: str | None) -> tuple[Any, Any, Any]:
        """The model, its tokenizer, and its float32 port if the method needs that besides."""
        if method.encoder:
            own = method.encoder()
            if not isinstance(own, OwnEncoder):
                raise checks.PartError(f"its encoder must give an OwnEncoder, not {checks.name_of(own)}")
            digests = (hashlib.sha256(np.asarray(leaf).tobytes()).digest() for leaf in jax.tree.leaves(own))
            self.own_weights, self.precision = hashlib.sha256(b"".join(digests)).hexdigest(), "the encoder's own types"
            return own, None, None
        folder, wants_second = Path(str(weights)), method.needs.float32_checks and self.precision != "float32"
        precisions = [self.precision, *["float32"] * wants_second]
        port, *exact = ports.load_ports(folder, precisions, method.loss.language, self.settings.longest_edge)
        return port, read_tokenizer(folder), exact[0] if exact else None

    @contextlib.contextmanager
    def _blaming_own_code(self) -> Iterator[None]:
        """A fault in a user's method is bad input, and stops the run."""
        try:
            yield
        except (InputError, MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:
            # A full disk is not the method's fault, but a file that it cannot open is.
            if self.settings.method in methods.METHODS or (
                isinstance(error, OSError) and not own_code.own_frames(error)
            ):
                raise
            raise InputError(f"--method {self.settings.method}: {own_code.explained(error)}") from error

    def plan(self) -> dict[str, Any]:
        """Settle the chunk size, and say how the search will run."""
        first = self.executors[0]
        if first.wants_chunk:
            # The smallest box sets the chunk, since larger ones fall back to what fits them.
            for sample in sorted(self.folder.dataset.samples, key=lambda one: one.box.width * one.box.height):
                # A sample at fault is recorded when its turn comes.
                with self._blaming_own_code(), contextlib.suppress(InputError):
                    first.choose_chunk(first.prepare(sample, load_image(sample.image)))
                    break
        for executor in self.executors:
            executor.chunk = first.chunk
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
        kills = self.marks.kills() if len(self.folder.dataset.samples) > 1 else Counter()
        pending: queue.SimpleQueue[Sample | None] = queue.SimpleQueue()
        for entry in [*(sample for sample in self.pending if not kills[sample.id]), *[None] * len(self.executors)]:
            pending.put(entry)

        def work(executor: Executor, samples: Iterable[Sample]) -> None:
            with self._blaming_own_code():
                scheduler.run_all(executor, (self._finish(executor, sample) for sample in samples))

        # No `with`: after an error the parent ends this process, and must not wait for the other devices.
        pool = ThreadPoolExecutor(len(self.executors))
        for future in as_completed([pool.submit(work, one, iter(pending.get, None)) for one in self.executors]):
            future.result()
        for sample in self.pending:
            if kills[sample.id]:  # It was killed before. It runs last and alone, so a second kill is surely its fault.
                work(self.executors[0], [sample])
        jax.effects_barrier()  # For what `jax.debug.print` still has to say.
        jax.distributed.shutdown()

    def _finish(self, executor: Executor, sample: Sample) -> scheduler.Search[None]:
        if self.writes:
            self.marks.add(sample)
        record = yield from self._search(executor, sample)
        if self.writes:
            # A sample that has lost its image keeps its record and its answers until it has a new one.
            if record.audit or not self.folder.record_path(sample.id).exists():
                self.folder.save_record(record)
            self.marks.forget(sample)
        emit(id=sample.id, status=record.status, reason=record.reason)

    def _search(self, executor: Executor, sample: Sample) -> scheduler.Search[Record]:
        """A fault of the sample is recorded. Any other, such as a full disk or a lost device, stops the run."""
        original = None
        try:
            original, pixels = load_original(sample)
            changed, log = yield from search_sample(
                executor, sample, pixels, lambda turns, best: emit(id=sample.id, turns=turns, best=best)
            )
        except Exception as error:
            status, reason = self._fault(error, was_read=original is not None)
            return Record(sample=sample, status=status, reason=reason, original=original)
        record = Record(sample=sample, status="done")
        if self.writes:
            record = finished_record(self.folder, sample, original, pixels, changed)
        record.search = log.model_copy(update={"versions": self.versions})
        return record

    def _fault(self, error: Exception, *, was_read: bool) -> tuple[Status, str]:
        """The status and the reason for a sample whose search raised. Too little memory is never a failed attack."""
        if isinstance(error, InputError):
            return "skipped" if was_read else "unreadable", str(error)
        if isinstance(error, SearchError):
            return "failed", str(error)
        if devices.out_of_memory(error) and (self.hosts.hosts == 1 or len(self.folder.dataset.samples) > 1):
            traceback.print_exception(error)
            return "skipped", "it ran out of memory: scale the image down, free the device, or use a larger one"
        if isinstance(error, OSError | jax.errors.JaxRuntimeError) or self.settings.method not in methods.METHODS:
            raise error
        traceback.print_exception(error)
        return "skipped", f"{type(error).__name__}: {error} (the traceback is in the run's log)"
