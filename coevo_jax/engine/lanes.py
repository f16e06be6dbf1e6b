"""Running samples' searches on a device, several at once where their program has lanes for that.

A search is a generator: it yields a `Call` whenever it needs the compiled program, and is sent the `Reply`. One that
ends gives its lane to the next sample.
"""

import dataclasses
import time
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from coevo_jax.engine import devices
from coevo_jax.engine.programs import Task
from coevo_jax.engine.searcher import Program, Searcher
from coevo_jax.search import State

_OPEN_PER_LANE = 4  # Samples of other shapes wait for company, but not without bound.


@dataclasses.dataclass(frozen=True)
class Call:
    """The state is used up by the call."""

    program: Program
    state: State
    task: Task


@dataclasses.dataclass(frozen=True)
class Reply:
    """The next state, the best fitness after each turn, and this sample's share of the call's time."""

    state: State
    curve: list[float]
    seconds: float


class ChunkTooLarge(Exception):
    """Raised inside a search whose call ran out of memory. Its state is lost, but a smaller chunk may fit."""


type Search[T] = Generator[Call, Reply, T]


def answer(searcher: Searcher, calls: list[Call]) -> list[Reply]:
    """Make calls of one program together. Spare lanes run on zeros, so that a result never depends on its company."""
    began, first = time.perf_counter(), calls[0]
    spare = range(first.program.lanes - len(calls))
    blanks = [searcher.place(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), first.state)) for _ in spare]
    states, tasks = (
        [*(call.state for call in calls), *blanks],
        [*(call.task for call in calls), *[first.task] * len(spare)],
    )
    results = jax.block_until_ready(first.program.compiled(states, searcher.model, tasks))
    seconds = (time.perf_counter() - began) / len(calls)
    return [Reply(state, np.asarray(curve).tolist(), seconds) for state, curve in results[: len(calls)]]


def run_all(searcher: Searcher, searches: Iterable[Search[Any]]) -> None:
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
        return len(waiting[program]) / program.lanes

    while True:
        shares = list(map(fullness, waiting))
        if max(shares, default=0) < 1 and sum(shares) < _OPEN_PER_LANE and (search := next(unstarted, None)):
            resume(search, None)
        elif waiting:
            batch = waiting.pop(max(waiting, key=fullness))
            for search, reply in zip(batch, _outcomes(searcher, list(batch.values())), strict=True):
                resume(search, reply)
        else:
            return


def _outcomes(searcher: Searcher, calls: list[Call]) -> Sequence[Reply | Exception]:
    """The replies or, if the memory ran out, the error to raise in each search."""
    try:
        return answer(searcher, calls)
    except Exception as error:
        if not devices.out_of_memory(error):
            raise
        kind = ChunkTooLarge if searcher.avoid(calls[0].program) else MemoryError
        return [kind(str(error)) for _ in calls]
