"""Florence-2's tasks as prompts with the answers that are wanted, token by token."""

import dataclasses
import math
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
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.objectives.base import View
from coevo_jax.objectives.scene import Scene
from coevo_jax.scoring.rules import MIN_IOU, role
from coevo_jax.search import pytree

_BINS, _PADDED_TO = 1000, 16
# As shares of the box's side: edges that all lie within _NEAR give an IoU of 0.6 or more, one beyond _OFF gives less.
_NEAR, _OFF = 0.1, 1 / MIN_IOU - 1
_FAR = 1e4
Token = tuple[int, int, int]  # The id that is fed back, and the lowest and the highest that would do as well.


@pytree
class Dialogue:
    """Padded prompts and answers. The logits after `said[:, n]` should pick an id from `lowest` to `highest`.

    Attributes:
        counted: The places that are neither padding nor the forced start token.
        start: The start token's id.
        words: The number of ids that the model can say.
    """

    prompts: Int[np.ndarray, "prompts asked"]
    real: Bool[np.ndarray, "prompts asked"]
    said: Int[np.ndarray, "prompts said"]
    lowest: Int[np.ndarray, "prompts said"]
    highest: Int[np.ndarray, "prompts said"]
    counted: Bool[np.ndarray, "prompts said"]
    start: int
    words: int

    @classmethod
    def for_task(cls, scene: Scene, task: str) -> Self:
        """One task's whole answer, as the model was trained to give it."""
        script = _Script(scene, scene.tokenizer)
        target = scene.sample.target
        answer = script.words(scene.caption) if task == "ic" else script.words(target) + script.box(0)
        return cls._of(script, [(script.prompt(task, target), [*answer, script.end])])

    @classmethod
    def for_success(cls, scene: Scene) -> Self:
        """As much of the four answers as the strict rules read, and last an answer that must not be given."""
        script, source, target = _Script(scene, scene.tokenizer), scene.sample.source, scene.sample.target
        caption = scene.caption if role(scene.caption, scene.sample) == "target" else scene.template
        name, box = script.words(target), script.box(_NEAR)
        answers = {
            "ic": [*script.words(caption), script.end],
            "od": [*name, *box, script.end],
            "rc": [*name, script.box(_BINS)[0]],  # Any location ends the name.
            "ol": [*name, *box],
        }
        wanted = [(script.prompt(task, target), answer) for task, answer in answers.items()]
        return cls._of(script, [*wanted, (script.prompt("ol", source), script.words(source) + script.box(_OFF))])

    @classmethod
    def _of(cls, script: "_Script", exchanges: Sequence[tuple[list[int], list[Token]]]) -> Self:
        start, end, room = script.special("<s>"), script.special("</s>"), script.tokenizer.positions
        asked, said = (max(map(len, parts)) for parts in zip(*exchanges, strict=True))
        if max(script.scene.tokens + 1 + asked, said + 1) > room:
            raise InputError(f"the names or the caption are too long for the language model's {room} positions")
        prompts, real = _padded([prompt for prompt, _ in exchanges])
        wanted, counted = _padded([[(start,) * 3, *answer] for _, answer in exchanges])
        counted[:, 0] = False
        fed = np.pad(wanted[:, :-1, 0], ((0, 0), (1, 0)), constant_values=end)  # The decoder starts from `</s>`.
        return cls(prompts, real, fed, wanted[..., 1], wanted[..., 2], counted, start, script.special("<image>"))

    def logits(self, view: View) -> Float[Array, "prompts said words"]:
        """Teacher-forced, from one pass of the tower. Rows that were never trained are out, as for the judge."""
        model: Any = view.model
        logits = model.logits(view.hidden, self.prompts, self.real, self.said)
        return jnp.where(jnp.arange(logits.shape[-1]) < self.words, logits, -_FAR)

    def loss(self, view: View) -> Array:
        """The mean negative log-likelihood of the wanted tokens."""
        chosen = jnp.take_along_axis(jax.nn.log_softmax(self.logits(view)), self.lowest[..., None], axis=-1)
        return -chosen[..., 0].mean(where=self.counted)

    def margins(self, view: View, box_weight: float) -> list[Float[Array, "1 cases"]]:
        """For `for_success`: each wanted token's log-odds, and those against some token of the last answer."""
        logits = self.logits(view)
        ids = jnp.arange(logits.shape[-1])
        allowed = (ids >= self.lowest[..., None]) & (ids <= self.highest[..., None])
        # The model may repeat its start token, which changes no answer.
        others = ~allowed & (ids != self.start)
        inside, outside = (jax.nn.logsumexp(jnp.where(some, logits, -_FAR), axis=-1) for some in (allowed, others))
        odds = jnp.where(self.counted, inside - outside, _FAR)
        return [*odds[:-1, None], -odds[-1].min().reshape(1, 1)]


@dataclasses.dataclass(frozen=True)
class _Script:
    scene: Scene
    tokenizer: NameTokenizer

    def special(self, token: str) -> int:
        return self.tokenizer.special(token)

    @property
    def end(self) -> Token:
        return (self.special("</s>"),) * 3

    def words(self, words: str) -> list[Token]:
        return [(token, token, token) for token in self.tokenizer.text(words)]

    def prompt(self, task: str, name: str) -> list[int]:
        if task == "rc":
            before, *marks, after = re.split("(<loc_[0-9]+>)", text.name_region(self.scene.question))
            ids = [*self.tokenizer.text(before), *map(self.special, marks[::2]), *self.tokenizer.text(after)]
        else:
            ids = self.tokenizer.text({"ic": text.CAPTION, "od": text.DETECT, "ol": text.locate(name)}[task])
        return [self.special("<s>"), *ids, self.special("</s>")]

    def box(self, slack: float) -> list[Token]:
        """The box's four locations, each with those within `slack` times the side."""
        bins = np.array(text.region_bins(self.scene.question))
        reach = (slack * np.tile(bins[2:] - bins[:2], 2)).astype(int)
        ranges = np.stack([bins, bins - reach, bins + reach], axis=1).clip(0, _BINS - 1)
        return list(map(tuple, (self.special("<loc_0>") + ranges).tolist()))


def _padded(rows: Sequence[Sequence[Any]]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of one of a few lengths, so that samples share a program, and which places are real."""
    length = _PADDED_TO * math.ceil(max(map(len, rows)) / _PADDED_TO)
    filled = np.array([[*row, *[row[0]] * (length - len(row))] for row in rows], np.int32)
    return filled, np.arange(length) < np.array([[len(row)] for row in rows])
