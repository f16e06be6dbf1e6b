"""How near Florence-2 is to giving the wanted answers, by teacher forcing.

The judge forces one `<s>`, after which the model may say one or two more. How many depends on the task and on the
image, and no rule reads them. So each answer is followed after all three of these *openings*.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from coevo_jax.errors import InputError
from coevo_jax.models.florence2.prompts import BINS, MOST_STARTS
from coevo_jax.models.florence2.wanted import Script, Token
from coevo_jax.models.goal import FAR, View
from coevo_jax.models.scene import Scene
from coevo_jax.search import pytree, static
from coevo_jax.tasks import role
from coevo_jax.tasks.paper import MIN_IOU

_SHORTEST = 16
# As shares of the box's side: edges that all lie within _NEAR give an IoU of 0.6 or more, one beyond _OFF gives less.
_NEAR, _OFF = 0.1, 1 / MIN_IOU - 1
_SILENCE = 2.0  # An empty answer must win by this much to beat one 16 times as long on mean log-probability.


@pytree
class Dialogue:
    """Florence-2's `Goal`: padded prompts and wanted answers. Place 0 of an answer is the first after its opening.

    Attributes:
        attention_mask, counted: The places of the prompts and of the answers that are no padding.
        answers: The ids that are fed back. Any from `lowest` to `highest` would do as well.
        start, end, location: The ids of `<s>`, `</s>` and `<loc_0>`.
        words: The number of ids that the model can say.
        ways: How many answers after the caption are wanted detections, of which any one will do.
    """

    prompts: Int[np.ndarray, "prompts asked"]
    attention_mask: Bool[np.ndarray, "prompts asked"]
    answers: Int[np.ndarray, "prompts places"]
    lowest: Int[np.ndarray, "prompts places"]
    highest: Int[np.ndarray, "prompts places"]
    counted: Bool[np.ndarray, "prompts places"]
    start: int
    end: int
    location: int
    words: int
    ways: int = static(default=1)

    @classmethod
    def for_task(cls, scene: Scene, task: str) -> Self:
        """One task's whole answer, as the model was trained to give it."""
        script = Script(scene)
        if task == "ic":
            answer = script.caption(scene.caption)
        else:
            answer = script.detections(0, 0) if task == "od" else script.target() + script.box(0)
        return cls._of(script, [(script.prompt(task, scene.sample.target), [*answer, script.end])])

    @classmethod
    def for_success(cls, scene: Scene) -> Self:
        """As much of the four answers as the strict rules read, and last the source's query with the box.

        Teacher forcing needs words to follow, so a sample without a target gets one. It need not be located.
        """
        goal = scene.sample.goal
        if not scene.sample.target:
            scene = scene.with_wrong_name(Script(scene).runner_up())
        script, source, target = Script(scene), scene.sample.source, scene.sample.target
        labelled = role(scene.sample.target_caption or "", scene.sample) == "target"
        caption = scene.caption if labelled else script.renamed_caption(must_name=goal == "target")
        ways = script.vanished(_NEAR) if goal == "vanish" else [script.detections(_NEAR, BINS)]
        answers = [
            ("ic", [*script.caption(caption), script.end]),
            *(("od", [*detections, script.end]) for detections in ways),
            ("rc", [*script.target(), script.box(BINS)[0]]),  # Any location ends the name.
        ]
        if goal == "target":
            answers.append(("ol", [*script.target(), *script.box(_NEAR)]))
        exchanges = [(script.prompt(task, target), answer) for task, answer in answers]
        exchanges.append((script.prompt("ol", source), script.source() + script.box(_OFF)))
        return dataclasses.replace(cls._of(script, exchanges), ways=len(ways))

    @classmethod
    def _of(cls, script: Script, exchanges: Sequence[tuple[list[int], list[Token]]]) -> Self:
        prompts, answers = zip(*exchanges, strict=True)
        room = script.scene.tokenizer.positions
        if script.scene.tokens + 1 + max(map(len, prompts)) > room:
            raise InputError(f"the names are too long for the language model's {room} positions")
        wanted, counted = _padded(answers, MOST_STARTS)
        start, end, location, words = map(script.special, ("<s>", "</s>", "<loc_0>", "<image>"))
        asked, attention_mask = _padded(prompts)
        return cls(
            asked, attention_mask, wanted[..., 0], wanted[..., 1], wanted[..., 2], counted, start, end, location, words
        )

    def log_probabilities(self, view: View) -> Float[Array, "openings prompts places words"]:
        """Of each id at each place, from one pass of the tower. Untrained rows are out, as for the judge."""
        model: Any = view.model
        rows, places = self.answers.shape
        # The decoder starts from `</s>`. A shorter opening leaves room at the end, which nothing reads.
        first = jnp.broadcast_to(jnp.array([self.end, *[self.start] * MOST_STARTS]), (rows, 1 + MOST_STARTS))
        openings = range(1, 1 + MOST_STARTS)
        fed = [jnp.hstack([first[:, : 1 + n], self.answers, first])[:, : MOST_STARTS + places] for n in openings]
        # Only the decoder's input differs between the openings, so under vmap the encoder runs once.
        logits = jax.vmap(lambda one: model.logits(view.hidden, self.prompts, self.attention_mask, one))(jnp.stack(fed))
        logits = jnp.stack([logits[n - 1, :, n : n + places] for n in openings])
        return jax.nn.log_softmax(jnp.where(jnp.arange(logits.shape[-1]) < self.words, logits, -FAR))

    def refined(self, clean: View) -> Self:
        """The wanted answers need nothing more."""
        return self

    def loss(self, view: View) -> Array:
        """The negative log-likelihood of the wanted answers, after any opening, per token."""
        scores = self.log_probabilities(view)
        chosen = jnp.take_along_axis(scores, self.answers[None, ..., None], axis=-1)[..., 0]
        whole = self._opened(scores) + chosen.sum(axis=-1, where=self.counted)
        return -jax.nn.logsumexp(whole, axis=0).sum() / self.counted.sum()

    def margins(self, view: View, box_weight: float) -> list[Float[Array, "#ways cases"]]:
        """For `for_success`: by how much each wanted token wins, and one margin for the source's query.

        That query must get no answer, or the source's name and a box with an edge that is far off.
        """
        scores = self.log_probabilities(view)
        ids = jnp.arange(scores.shape[-1])
        allowed = (ids >= self.lowest[..., None]) & (ids <= self.highest[..., None])
        locations = (ids >= self.location) & (ids < self.location + BINS)
        edges = self.counted[-1] & (self.answers[-1] >= self.location)
        wanted = allowed.at[-1].set(jnp.where(edges[:, None], locations, allowed[-1]))

        # As in the beam search, a path scores the sum of its log-probabilities, and a ban raises no other token's.
        opened = self._opened(scores)
        scores = jnp.where(self._excluded(ids), -FAR, scores)
        best = jnp.where(wanted, scores, -FAR).max(axis=-1)
        before = opened[..., None] + jnp.pad(best[..., :-1], ((0, 0), (0, 0), (1, 0))).cumsum(axis=-1)
        paths = scores + (before - before.max(axis=0))[..., None]

        wins = jnp.where(self.counted, _wins(paths, wanted), FAR)
        # A beam search ranks by the mean log-probability, so doubt anywhere in an answer favours a longer one.
        answers = wins[:-1] - jax.nn.softplus(-wins[:-1]).sum(axis=1, keepdims=True)
        off = _wins(paths[:, -1], locations & ~allowed[-1]).max(where=edges, initial=-FAR)
        elsewhere = jnp.minimum(wins[-1].min(), off)
        silent = _wins(paths[:, -1, 0], ids == self.end) - _SILENCE
        caption, detections, others = jnp.split(answers, [1, 1 + self.ways])
        return [caption, detections, *others[:, None], jnp.maximum(elsewhere, silent).reshape(1, 1)]

    def _opened(self, scores: Array) -> Float[Array, "openings prompts"]:
        """The log-probability of each opening's `<s>` tokens. The first is forced."""
        return jnp.pad(scores[:-1, :, 0, self.start], ((1, 0), (0, 0))).cumsum(axis=0)

    def _excluded(self, ids: Array) -> Bool[Array, "prompts places words"]:
        """The ids that would repeat a 3-gram, and `<s>` at place 0, which is banned or makes the next opening."""
        rows, places = self.answers.shape
        earlier = jnp.pad(self.answers, ((0, 0), (2, 0)), constant_values=self.start)
        pairs = jnp.stack([earlier[:, :-2], earlier[:, 1:-1]], axis=-1)  # The two ids before each place.
        again = (pairs[:, :, None] == pairs[:, None]).all(axis=-1) & jnp.tri(places, k=-1, dtype=bool)
        banned = jnp.zeros((rows, places, len(ids)), bool)
        banned = banned.at[np.arange(rows)[:, None, None], np.arange(places)[:, None], self.answers[:, None]].max(again)
        return banned.at[:, 0, self.start].set(True)


def _wins(paths: Float[Array, "openings ... words"], wanted: Array) -> Array:
    """The log of how much likelier the best path by a wanted id is than all paths by other ids together."""
    others = jax.nn.logsumexp(jnp.where(wanted, -FAR, paths), axis=(0, -1))
    return jnp.where(wanted, paths, -FAR).max(axis=(0, -1)) - others


def _padded(rows: Sequence[Sequence[Any]], spare: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Rows of a power of two less `spare`, so that samples share a program, and which places are no padding."""
    length = max(_SHORTEST, 1 << (max(map(len, rows)) + spare - 1).bit_length()) - spare
    filled = np.array([[*row, *[row[0]] * (length - len(row))] for row in rows], np.int32)
    return filled, np.arange(length) < np.array([[len(row)] for row in rows])
