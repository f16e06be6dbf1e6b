"""Which figures of two runs may be paired, and which runs repeat one search with other seeds."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from coevo_jax.runs.records import RunInfo
from coevo_jax.scoring.judges import JudgeSummary
from coevo_jax.scoring.scored import Entry, ScoredSample, entries
from coevo_jax.scoring.summary import Summary
from coevo_jax.settings import Settings
from coevo_jax.tasks import Scoring


class Spread(NamedTuple):
    """One rate over several seeds. `deviation` is the sample standard deviation, and `samples` are each run's."""

    value: float
    deviation: float
    lowest: float
    highest: float
    samples: int


def identity(one: ScoredSample) -> Hashable:
    """What makes two samples the same: the photograph, the box, the names and the goal."""
    sample = one.sample
    return one.original and one.original.sha256, sample.box, sample.source, sample.target, sample.goal


def paired(first: Sequence[ScoredSample], second: Sequence[ScoredSample]) -> list[tuple[ScoredSample, ScoredSample]]:
    """The samples that two runs share. Ids matter only among the samples of one run that are otherwise the same."""
    most = Counter(map(identity, first)) | Counter(map(identity, second))

    def key(one: ScoredSample) -> Hashable:
        return identity(one), one.sample.id if most[identity(one)] > 1 else None

    known = {key(one): one for one in first if one.original}
    return [(match, one) for one in second if (match := known.get(key(one)))]


def distance(info: RunInfo, entry: Entry) -> tuple[bool, bool]:
    """How far an entry is from the searched model's own answers without a defence. The nearest is the main one."""
    return not (info.model and entry.judge.revision == info.model.revision), bool(entry.defence)


def comparable(first: RunInfo, second: RunInfo) -> list[tuple[Entry, Entry]]:
    """Entries with the same defence, searched through in both or in neither, and with judges that correspond.

    Those are the two searched models, which is how two models are compared, and any judge of both runs. Where there is
    neither, they are the runs' main judges.
    """
    ours, theirs = (sorted(entries(info), key=lambda entry: distance(info, entry)) for info in (first, second))
    alike = [(a, b) for a in ours for b in theirs if (a.defence, a.searched_through) == (b.defence, b.searched_through)]
    own = [(a, b) for a, b in alike if not distance(first, a)[0] and not distance(second, b)[0]]
    shared = [(a, b) for a, b in alike if a.judge.revision == b.judge.revision]
    main = [(a, b) for a, b in alike if (a.judge, b.judge) == (ours[0].judge, theirs[0].judge)]
    return list(dict.fromkeys(own + shared)) or main


def apart_from_seed(info: RunInfo, unused: Collection[str]) -> str | None:
    """What runs that differ only by seed have in common. None if the seed changes nothing in this one."""
    if not info.model or "seed" in unused or "seed" not in info.settings:
        return None
    settings: dict[str, Any] = dataclasses.asdict(Settings()) | info.settings
    free = {"seed", "chunk", "model", "revision", *unused} - {"steps"}
    return repr([info.model.revision, info.method_code, [pair for pair in settings.items() if pair[0] not in free]])


def spreads(summaries: Sequence[Summary], scoring: Scoring) -> Iterator[tuple[str, dict[str, Spread]]]:
    """By judge and measure, over runs of the same samples. A judge that has not finished all of them is left out."""
    for key, first in summaries[0].judges.items():
        found = []
        for summary in summaries:
            judge = summary.judges.get(key)
            if judge and _kind(judge) == _kind(first):
                part = summary.parts[judge.defence if judge.searched_through else None]
                found += [] if part.unfinished or judge.unjudged else [judge.rates[scoring]["changed"]]
        if len(found) == len(summaries) and all(found):
            yield (
                key,
                {name: _spread([one[name].value for one in found], rate.samples) for name, rate in found[0].items()},
            )


def _kind(judge: JudgeSummary) -> Hashable:
    return judge.revision, judge.longest_edge, tuple(judge.tasks), judge.searched_through


def _spread(values: Sequence[float], samples: int) -> Spread:
    return Spread(statistics.fmean(values), statistics.stdev(values), min(values), max(values), samples)
