"""Running samples' searches on a device, several at once where their program takes a batch.

A search is a generator: it yields a `Call` whenever it needs the compiled program, and is sent the `Reply`. One that
ends gives its place in the batch to the next sample.
"""

import dataclasses
import time
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from coevo_jax.engine import devices
from coevo_jax.engine.executor import Executor, Program
from coevo_jax.engine.programs import SearchInputs

_MOST_PARTIAL_BATCHES = 4  # Only samples of the same padded shape share a batch, so several may be filling.


@dataclasses.dataclass(frozen=True)
class Call:
    """The state is used up by the call."""

    program: Program
    state: Any
    inputs: SearchInputs


@dataclasses.dataclass(frozen=True)
class Reply:
    """The next state, the best fitness after each turn, and this sample's share of the call's time."""

    state: Any
    curve: list[float]
    seconds: float


class ChunkTooLarge(Exception):
    """Raised inside a search whose call ran out of memory. Its state is lost, but a smaller chunk may fit."""


type Search[T] = Generator[Call, Reply, T]


def answer(executor: Executor, calls: list[Call]) -> list[Reply]:
    """Make calls of one program together. Empty places run on zeros, so no result depends on the other samples."""
    began, first = time.perf_counter(), calls[0]
    spare = range(first.program.batch_size - len(calls))
    blanks = [executor.place(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), first.state)) for _ in spare]
    states, inputs = (
        [*(call.state for call in calls), *blanks],
        [*(call.inputs for call in calls), *[first.inputs] * len(spare)],
    )
    results = jax.block_until_ready(first.program.compiled(states, executor.weights, inputs))
    seconds = (time.perf_counter() - began) / len(calls)
    return [Reply(state, np.asarray(curve).tolist(), seconds) for state, curve in results[: len(calls)]]


def run_all(executor: Executor, searches: Iterable[Search[Any]]) -> None:
    """Run the searches to their ends, starting each only when there is room for it."""
    waiting: dict[Program, dict[Search[Any], Call]] = {}
    unstarted = iter(searches)

    def resume(search: Search[Any], reply: Any) -> None:
        try:
            call = search.throw(reply) if isinstance(reply, Exception) else search.send(reply)
        except StopIteration:
            return
        waiting.setdefault(call.program, {})[search] = call

    def fullness(program: Program) -> float:
        return len(waiting[program]) / program.batch_size

    while True:
        shares = list(map(fullness, waiting))
        if max(shares, default=0) < 1 and sum(shares) < _MOST_PARTIAL_BATCHES and (search := next(unstarted, None)):
            resume(search, None)
        elif waiting:
            batch = waiting.pop(max(waiting, key=fullness))
            for search, reply in zip(batch, _outcomes(executor, list(batch.values())), strict=True):
                resume(search, reply)
        else:
            return


def _outcomes(executor: Executor, calls: list[Call]) -> Sequence[Reply | Exception]:
    """The replies or, if the memory ran out, the error to raise in each search."""
    try:
        return answer(executor, calls)
    except Exception as error:
        if not devices.out_of_memory(error):
            raise
        kind = ChunkTooLarge if executor.avoid(calls[0].program) else MemoryError
        return [kind(str(error)) for _ in calls]
