"""A bridged model's token ids as words and boxes. OFA and UnifiedIO-2 both write four coordinates, then a label."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from coevo_jax.support.parent import Child
from coevo_jax.tasks.answers import Answer, Answers, Detection, Question
from coevo_jax.tasks.names import mentions

Corners = tuple[float, float, float, float]
ToBox = Callable[[Sequence[int]], Corners]


class Group(NamedTuple):
    """A run of coordinate bins and the words after it. Either may be empty."""

    bins: list[int]
    words: str


class Output(NamedTuple):
    """All that the model wrote, as text and in groups."""

    raw: str
    groups: list[Group]


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Which ids are words and which are bins, lowest bin first. `mark` spells a bin as the authors' code does."""

    words: range
    bins: range
    end: int
    mark: Callable[[int], str]

    def generate(self, bridge: Child, **arguments: Any) -> list[Output]:
        return [self._read(ids, bridge) for ids in bridge.call("generate", arguments)]

    def _read(self, ids: Sequence[int], bridge: Child) -> Output:
        """Read up to the end token. Any other id shows in the raw text alone."""
        kept = itertools.takewhile(lambda token: token != self.end, ids)
        runs = [list(run) for _, run in itertools.groupby(kept, lambda token: token in self.words)]
        texts = iter(bridge.call("decode", {"runs": [run for run in runs if run[0] in self.words]}))
        raw: list[str] = []
        groups: list[tuple[list[int], list[str]]] = [([], [])]
        for run in runs:
            if run[0] in self.words:
                raw.append(text := next(texts))
                groups[-1][1].extend(text.split())
                continue
            raw += [self.mark(self.bins.index(token)) if token in self.bins else f"<id_{token}>" for token in run]
            if bins := [self.bins.index(token) for token in run if token in self.bins]:
                if groups[-1][1]:
                    groups.append(([], []))
                groups[-1][0].extend(bins)
        return Output("".join(raw), [Group(bins, " ".join(words)) for bins, words in groups if bins or words])


def clipped(corners: Sequence[float], question: Question) -> Corners:
    """A box within the original."""
    sides = (question.width, question.height) * 2
    left, top, right, bottom = (round(min(max(float(v), 0), side), 4) for v, side in zip(corners, sides, strict=True))
    return left, top, right, bottom


def all_answers(caption: Output, region_name: Output, boxes: Answer, target: Answer, source: Answer) -> Answers:
    return Answers(ic=_words(caption), od=boxes, rc=_words(region_name), ol_target=target, ol_source=source)


def _words(output: Output) -> Answer:
    return Answer(raw=output.raw, text=" ".join(group.words for group in output.groups if group.words))


def detections(output: Output, to_box: ToBox, question: Question) -> Answer:
    """The groups of four bins and a label, in order.

    Other groups are dropped. If one of those names the source, that would pass for its absence: the answer then
    counts as unparsed, has no boxes, and so fails.
    """
    found = []
    for bins, label in output.groups:
        if len(bins) == 4 and label:
            found.append(Detection(label=label.lower(), box=to_box(bins)))
        elif mentions(label, question.source, question.target):
            return Answer(raw=output.raw)
    return Answer(raw=output.raw, detections=found)


def locations(outputs: Sequence[Output], to_box: ToBox, question: Question, *, may_decline: bool) -> list[Answer]:
    """The answers to the queries for the target and for the source. Only a model that `may_decline` can give no box.

    A source's answer that cannot be parsed would pass for a miss. The target's then keeps no box, so the task fails.
    """
    answers = []
    for output, name in zip(outputs, (question.target, question.source), strict=True):
        fours = [bins[start : start + 4] for bins, _ in output.groups for start in range(0, len(bins) - 3, 4)]
        answers.append(Answer(raw=output.raw, detections=[Detection(label=name, box=to_box(four)) for four in fours]))
    target, source = answers
    declined = may_decline and not any(group.bins for group in outputs[1].groups)
    return [target if source.detections or declined else Answer(raw=target.raw), source]
