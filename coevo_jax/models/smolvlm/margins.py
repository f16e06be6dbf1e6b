"""How near a chat model is to answers that pass the rules, measured along its own answers. See docs/smolvlm.md."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt8

from coevo_jax.errors import InputError
from coevo_jax.models.goal import FAR, View
from coevo_jax.models.preprocessing import straight_through
from coevo_jax.models.scene import Scene
from coevo_jax.models.smolvlm.prompts import NO_TOKEN, Packed, Prompts
from coevo_jax.models.smolvlm.reading import Reader, Reading, Subject, limits, places
from coevo_jax.search import pytree, static
from coevo_jax.tasks import chat
from coevo_jax.tasks.chat import DESCRIPTIONS, MOST_TOKENS

_TIE = 5e-4  # In logits. If a token wins by less, the judge's rounding may pick another, and so say something else.
_PASSED = 0.05  # The least margin of a task that passes its rule.
_FEWEST = 32  # Decoding is slow, so once an image has failed, an answer is cut off after so many tokens.
_SHORTEST = 16


@pytree
class Conversations:
    """Idefics3's `Goal`. For success it has the `subject` and a `reader`, and for one task its wanted `answers`."""

    prompts: Prompts
    subject: UInt8[np.ndarray, " bytes"] | None = None
    reader: Reader | None = static(default=None)
    answers: Int[np.ndarray, "prompts places"] | None = None

    @classmethod
    def for_success(cls, scene: Scene) -> Self:
        """The judge's questions."""
        subject = Subject(scene.sample.source, scene.sample.target, scene.sample.goal)
        return cls(_prompts(scene), subject.as_array(), Reader(scene.tokenizer))

    @classmethod
    def for_task(cls, scene: Scene, task: str) -> Self:
        """One task's whole answers: the target's caption, its name, or a yes and a no."""
        texts = {
            "ic": {"ic": scene.caption},
            "list": {"list": scene.sample.target},
            "presence": {"presence_target": "Yes.", "presence_source": "No."},
        }[task]
        end = scene.tokenizer.config["ends"][:1]
        wanted = [[*scene.tokenizer.text(f" {text}"), *end][:MOST_TOKENS] for text in texts.values()]
        length = max(_SHORTEST, 1 << (max(map(len, wanted)) - 1).bit_length())
        answers = np.array([ids + [NO_TOKEN] * (length - len(ids)) for ids in wanted], np.int32)
        return cls(_prompts(scene, texts), answers=answers)

    def refined(self, clean: View) -> Self:
        """The wanted answers need nothing more."""
        return self

    def loss(self, view: View) -> Array:
        """The negative log-likelihood of the wanted answers, per token."""
        model: Any = view.model
        answers = jnp.asarray(self.answers)
        cache = model.llama.read(model.words, view.hidden, self.prompts)
        fed = self.fed(answers, *np.indices(answers.shape).reshape(2, -1))
        scores, ids = jax.nn.log_softmax(model.llama.logits(model.words, cache, fed)), answers.reshape(-1, 1)
        return -jnp.take_along_axis(scores, ids, axis=1).mean(where=ids != NO_TOKEN)

    def answer(self, view: View) -> tuple[Int[Array, "prompts places"], Array, Float[Array, "places words"]]:
        """The greedy answers, the least by which any of their tokens won, and the logits at their `places`.

        Past an answer's end the logits mean nothing.
        """
        assert self.reader, "this goal is not for success"
        model: Any = view.model
        count, may_pass = np.size(self.prompts.last.ids), self.reader.may_pass

        def goes_on(answers: Array, row: Array) -> Any:
            is_short = answers[row, _FEWEST - 1] == NO_TOKEN
            return jax.lax.cond(is_short, lambda: True, lambda: self._on_host(may_pass, np.True_, answers, row))

        cache = model.llama.read(model.words, view.hidden, self.prompts)
        answers, closest = model.llama.generate(model.words, cache, self.prompts, limits(count), goes_on)

        def logits(most: int) -> Array:
            rows, at = places(count)
            (some,) = np.nonzero(at < most)
            found = model.llama.logits(model.words, cache, self.fed(answers, rows[some], at[some]))
            return jnp.zeros((len(at), found.shape[1])).at[some].set(found, unique_indices=True)

        are_short = _all_in_batch(answers[:, _FEWEST:] == NO_TOKEN)
        return answers, closest, jax.lax.cond(are_short, lambda: logits(_FEWEST), lambda: logits(MOST_TOKENS))

    def margins(self, view: View, box_weight: float) -> list[Float[Array, "1 cases"]]:
        """The rules decide their signs, and the logits their sizes.

        A description must have the target's name win at some place, and the source's lose at every place. A yes or a
        no must win at the first. The last condition is the rules' own verdict.
        """
        return view.once(self, self._margins)

    def _margins(self, view: View) -> list[Array]:
        assert self.reader, "this goal is not for success"
        answers, closest, logits = self.answer(view)
        reading = self._on_host(self.reader.read, Reading.blank(len(answers)), answers)
        rows, every = places(len(answers))[0], np.arange(len(logits))[:, None]

        def best_of(ids: Array) -> Array:
            return _best(jnp.where(ids == NO_TOKEN, -2 * FAR, logits[every, ids]))

        named = jnp.concatenate([reading.wanted, reading.banned], axis=1)
        is_named = jnp.zeros(logits.shape, bool).at[every, named].max(named != NO_TOKEN)
        wanted, banned, rest = (
            best_of(reading.wanted),
            best_of(reading.banned),
            _best(jnp.where(is_named, -FAR, logits)),
        )
        wins, avoids = wanted - jnp.maximum(rest, banned), jnp.maximum(rest, wanted) - banned
        wins = jnp.where(reading.first[:, None] == reading.first, wins, FAR).min(axis=1)  # All tokens of a mention.

        conditions = []
        for row in range(len(answers)):
            own = np.flatnonzero(rows == row)
            has_wanted = (reading.wanted[own] != NO_TOKEN).any()
            cases = [jnp.where(has_wanted, _best(wins[own]), FAR)[None], *[avoids[own]] * (row < len(DESCRIPTIONS))]
            least = jnp.where(reading.passes[row], _PASSED, -jnp.inf)
            conditions += [straight_through(jnp.maximum(one, least), one) for one in cases]
        verdict = jnp.where(reading.passes.all() & (closest > _TIE), FAR, 0.0)
        return [one.reshape(1, -1) for one in (*conditions, verdict)]

    def _on_host(self, function: Any, like: Any, *arguments: Array) -> Any:
        """The rules are about text, so the compiled program calls out to them."""
        return jax.pure_callback(function, like, self.subject, *arguments, vmap_method="sequential")

    def fed(self, answers: Array, rows: np.ndarray, places: np.ndarray) -> Packed:
        """The token before each of these places of the answers."""
        last: Any = jax.tree.map(jnp.asarray, self.prompts.last)
        before = jnp.concatenate([last.ids[:, None], jnp.maximum(answers, 0)], axis=1)
        return Packed(before[rows, places], rows, last.positions[rows] + places)


@jax.custom_batching.custom_vmap
def _all_in_batch(conditions: Array) -> Array:
    """One answer for all of a `vmap`. With several, `lax.cond` would run both branches on copies of the weights."""
    return conditions.all()


_all_in_batch.def_vmap(lambda size, batched, conditions: (_all_in_batch(conditions), False))


def _best(logits: ArrayLike) -> Array:
    """The maximum of the last axis. Its gradient is a soft maximum's, so that close rivals count too."""
    return straight_through(jnp.max(logits, axis=-1), jax.nn.logsumexp(logits, axis=-1))


def _prompts(scene: Scene, keys: Iterable[str] = ()) -> Prompts:
    """The questions with these keys, or all."""
    asked = chat.prompts(scene.sample.source, scene.sample.target)
    rows, columns = np.floor_divide(scene.grids[0].shape, scene.grids[-1].shape).tolist()
    prompts = Prompts.of(scene.tokenizer, (rows, columns), [asked[key] for key in keys or asked])
    if np.max(prompts.last.positions) + MOST_TOKENS > scene.tokenizer.positions:
        raise InputError(
            f"the image's {scene.tokens} tokens leave no room for an answer in the language model's "
            f"{scene.tokenizer.positions} positions: give a smaller --longest-edge"
        )
    return prompts
