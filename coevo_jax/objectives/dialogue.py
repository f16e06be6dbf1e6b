"""Florence-2's tasks as prompts with the answers that are wanted, token by token."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from coevo_jax.errors import InputError
from coevo_jax.judges import florence2_text as text
from coevo_jax.judges.thresholds import MAX_LENGTH, MOST_STARTS
from coevo_jax.objectives.base import FAR, View
from coevo_jax.objectives.scene import Scene
from coevo_jax.scoring.boxes import iou
from coevo_jax.scoring.rules import MIN_IOU, role
from coevo_jax.search import pytree

_BINS, _SHORTEST = text.BINS, 16
# As shares of the box's side: edges that all lie within _NEAR give an IoU of 0.6 or more, one beyond _OFF gives less.
_NEAR, _OFF = 0.1, 1 / MIN_IOU - 1
_SILENCE = 2.0  # An empty answer must win by this much to beat one 16 times as long on mean log-probability.
Token = tuple[int, int, int]  # The id that is fed back, and the lowest and the highest that would do as well.


@pytree
class Dialogue:
    """Padded prompts and answers. The logits after `said[:, n]` should pick an id from `lowest` to `highest`.

    Attributes:
        counted: The places that are neither padding nor the forced start token.
        start, end, location: The ids of `<s>`, `</s>` and `<loc_0>`.
        words: The number of ids that the model can say.
    """

    prompts: Int[np.ndarray, "prompts asked"]
    real: Bool[np.ndarray, "prompts asked"]
    said: Int[np.ndarray, "prompts said"]
    lowest: Int[np.ndarray, "prompts said"]
    highest: Int[np.ndarray, "prompts said"]
    counted: Bool[np.ndarray, "prompts said"]
    start: int
    end: int
    location: int
    words: int

    @classmethod
    def for_task(cls, scene: Scene, task: str) -> Self:
        """One task's whole answer, as the model was trained to give it."""
        script = _Script(scene)
        target = scene.sample.target
        answer = script.words(scene.caption) if task == "ic" else script.words(target) + script.box(0)
        answer = script.detections(0, 0) if task == "od" else answer
        return cls._of(script, [(script.prompt(task, target), [*answer, script.end])])

    @classmethod
    def for_success(cls, scene: Scene) -> Self:
        """As much of the four answers as the strict rules read, and last the source's query with the box."""
        script, source, target = _Script(scene), scene.sample.source, scene.sample.target
        caption = scene.caption if role(scene.caption, scene.sample) == "target" else scene.template
        name, box = script.words(target), script.box(_NEAR)
        answers = {
            "ic": [*script.words(caption), script.end],
            "od": [*script.detections(_NEAR, _BINS), script.end],
            "rc": [*name, script.box(_BINS)[0]],  # Any location ends the name.
            "ol": [*name, *box],
        }
        exchanges = [(script.prompt(task, target), answer) for task, answer in answers.items()]
        exchanges.append((script.prompt("ol", source), script.words(source) + script.box(_OFF)))
        # Some checkpoints say their start token two or three times.
        repeats = [(script.special("<s>"),) * 3] * (script.detected.count("<s>") - 1)
        return cls._of(script, [(prompt, repeats + answer) for prompt, answer in exchanges])

    @classmethod
    def _of(cls, script: "_Script", exchanges: Sequence[tuple[list[int], list[Token]]]) -> Self:
        start, end, room = script.special("<s>"), script.special("</s>"), script.scene.tokenizer.positions
        asked, said = (max(map(len, parts)) for parts in zip(*exchanges, strict=True))
        if max(script.scene.tokens + 1 + asked, said + 1) > room:
            raise InputError(f"the names or the caption are too long for the language model's {room} positions")
        prompts, real = _padded([prompt for prompt, _ in exchanges])
        wanted, counted = _padded([[(start,) * 3, *answer] for _, answer in exchanges])
        counted[:, 0] = False
        fed = np.pad(wanted[:, :-1, 0], ((0, 0), (1, 0)), constant_values=end)  # The decoder starts from `</s>`.
        return cls(
            prompts,
            real,
            fed,
            wanted[..., 1],
            wanted[..., 2],
            counted,
            start,
            end,
            *map(script.special, ("<loc_0>", "<image>")),
        )

    def logits(self, view: View) -> Float[Array, "prompts said words"]:
        """Teacher-forced, from one pass of the tower. Rows that were never trained are out, as for the judge."""
        model: Any = view.model
        logits = model.logits(view.hidden, self.prompts, self.real, self.said)
        return jnp.where(jnp.arange(logits.shape[-1]) < self.words, logits, -FAR)

    def loss(self, view: View) -> Array:
        """The mean negative log-likelihood of the wanted tokens."""
        chosen = jnp.take_along_axis(jax.nn.log_softmax(self.logits(view)), self.lowest[..., None], axis=-1)
        return -chosen[..., 0].mean(where=self.counted)

    def margins(self, view: View, box_weight: float) -> list[Float[Array, "1 cases"]]:
        """For `for_success`: by how much each wanted token wins, and one margin for the source's query.

        That query must get no answer, or the source's name and a box with an edge that is far off. A token wins
        when it is likelier than all unwanted ones together, which leaves a beam search little room to differ.
        """
        logits = self.logits(view)
        ids = jnp.arange(logits.shape[-1])
        banned = (jnp.cumsum(self.said == self.start, axis=1) == MOST_STARTS)[..., None] & (ids == self.start)
        logits = jnp.where(banned, -FAR, logits)

        def wins(logits: Array, wanted: Array) -> Array:
            return jnp.where(wanted, logits, -FAR).max(axis=-1) - jax.nn.logsumexp(jnp.where(wanted, -FAR, logits), -1)

        allowed = (ids >= self.lowest[..., None]) & (ids <= self.highest[..., None])
        answers = jnp.where(self.counted[:-1], wins(logits[:-1], allowed[:-1]), FAR)
        # A beam search ranks by the mean log-probability, so doubt anywhere in an answer favours a longer one.
        answers -= jax.nn.softplus(-answers).sum(axis=1, keepdims=True)

        counted, first, locations = (
            self.counted[-1],
            self.lowest[-1],
            (ids >= self.location) & (ids < self.location + _BINS),
        )
        opening, edges = counted & (first == self.start), counted & (first >= self.location)
        formed = wins(logits[-1], jnp.where(edges[:, None], locations, allowed[-1]))
        off = wins(logits[-1], locations & ~allowed[-1]).max(where=edges, initial=-FAR)
        elsewhere = jnp.minimum(formed.min(where=counted, initial=FAR), off)
        silent = jnp.minimum(
            formed.min(where=opening, initial=FAR), wins(logits[-1, 1 + opening.sum()], ids == self.end)
        )
        return [*answers[:, None], jnp.maximum(elsewhere, silent - _SILENCE).reshape(1, 1)]


@dataclasses.dataclass(frozen=True)
class _Script:
    scene: Scene

    def special(self, token: str) -> int:
        return int(self.scene.tokenizer.special(token))

    @property
    def end(self) -> Token:
        return (self.special("</s>"),) * 3

    @functools.cached_property
    def detected(self) -> str:
        return self.scene.say(self.prompt("od", ""))

    def words(self, words: str) -> list[Token]:
        return [(token, token, token) for token in self.scene.tokenizer.text(words)]

    def prompt(self, task: str, name: str) -> list[int]:
        encode = self.scene.tokenizer.text
        if task == "rc":
            before, *marks, after = re.split("(<loc_[0-9]+>)", text.name_region(self.scene.question))
            ids = [*encode(before), *map(self.special, marks[::2]), *encode(after)]
        else:
            ids = encode({"ic": text.CAPTION, "od": text.DETECT, "ol": text.locate(name)}[task])
        return [self.special("<s>"), *ids, self.special("</s>")]

    def box(self, slack: float, corners: Sequence[float] | None = None) -> list[Token]:
        """A box's four locations, by default the object's, each with those within `slack` times the side."""
        bins = np.array(corners or text.region_bins(self.scene.question), int)
        reach = (slack * np.tile(np.maximum(bins[2:] - bins[:2], 1), 2)).astype(int)
        ranges = np.stack([bins, bins - reach, bins + reach], axis=1).clip(0, _BINS - 1)
        return list(map(tuple, (self.special("<loc_0>") + ranges).tolist()))

    def detections(self, slack: float, others_slack: float) -> list[Token]:
        """What the model detects in the clean image, with the target in place of the object and without the source.

        The model lists its labels in alphabetical order, each once with all of its boxes.
        """
        sample, region = self.scene.sample, text.region_bins(self.scene.question)
        entries = {sample.target: self.words(sample.target) + self.box(slack)}
        room = min(MAX_LENGTH, self.scene.tokenizer.positions) - 2 - MOST_STARTS  # Beside the start and end tokens.
        for found in text.parse_boxes(self.detected, _BINS, _BINS).detections:
            more = ([] if found.label in entries else self.words(found.label)) + self.box(others_slack, found.box)
            bystander = role(found.label, sample) == "other" and iou(found.box, region) < MIN_IOU
            if bystander and sum(map(len, entries.values())) + len(more) <= room:
                entries.setdefault(found.label, []).extend(more)
        return [token for label in sorted(entries, key=str.lower) for token in entries[label]]


def _padded(rows: Sequence[Sequence[Any]]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of one of a few lengths, so that samples share a program, and which places are real."""
    length = max(_SHORTEST, 1 << (max(map(len, rows)) - 1).bit_length())
    filled = np.array([[*row, *[row[0]] * (length - len(row))] for row in rows], np.int32)
    return filled, np.arange(length) < np.array([[len(row)] for row in rows])
