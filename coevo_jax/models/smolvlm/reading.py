"""Reading the model's own answers on the host: whether they pass the rules, and which tokens would help or harm."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Self

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Int

from coevo_jax.models.smolvlm.prompts import NO_TOKEN
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.search import pytree
from coevo_jax.tasks.answers import Answer, Answers
from coevo_jax.tasks.chat import CHAT_TASKS, DESCRIPTIONS, MOST_TOKENS, most_tokens, prompts
from coevo_jax.tasks.names import mentions

Spelling = tuple[int, ...]

_YES_OR_NO = {"presence_source": "no", "presence_target": "yes"}
_CHOICES = 48  # The most tokens that are wanted, or banned, at one place.
_SUBJECT_BYTES = 2048
_CONTEXT = 4  # The tokens on each side that decide whether a word is part of another name, as in "hot dog".


@dataclasses.dataclass(frozen=True)
class Subject:
    """What the rules need to know of a sample."""

    source: str
    target: str
    goal: str
    region: tuple[float, float, float, float] = (0, 0, 0, 0)  # No chat task reads it.

    def as_array(self) -> np.ndarray:
        """As bytes of a fixed number, in which form it passes through a program that all samples share."""
        text = json.dumps([self.source, self.target, self.goal]).ljust(_SUBJECT_BYTES)
        return np.frombuffer(text.encode(), np.uint8)

    @classmethod
    def of(cls, array: ArrayLike) -> Self:
        """The reverse."""
        return cls(*json.loads(np.asarray(array).tobytes()))


def limits(count: int) -> np.ndarray:
    """The most tokens in the answer to each of so many `prompts`."""
    return np.array([most_tokens(key) for key in (*DESCRIPTIONS, *_YES_OR_NO)[:count]])


def places(count: int) -> tuple[np.ndarray, ...]:
    """The answer, and the place in it, of each token that margins are taken at. A yes or a no needs only its first."""
    return np.nonzero(np.arange(MOST_TOKENS) < np.where(np.arange(count) < len(DESCRIPTIONS), MOST_TOKENS, 1)[:, None])


@pytree
class Reading:
    """For each of the `places`, ids that are padded with `NO_TOKEN`.

    Attributes:
        wanted: Those that would begin or continue the target's name there, or be the right yes or no.
        banned: Those that would begin the source's name.
        first: The places of a mention of the target share the number of its first one. Each other has its own.
        passes: Whether each answer's task succeeds.
    """

    wanted: Int[ArrayLike, "places choices"]
    banned: Int[ArrayLike, "places choices"]
    first: Int[ArrayLike, " places"]
    passes: Bool[ArrayLike, " answers"]

    @classmethod
    def blank(cls, count: int) -> Self:
        """For so many answers."""
        size = len(places(count)[0])
        wanted, banned = np.full((2, size, _CHOICES), NO_TOKEN, np.int32)
        return cls(wanted, banned, np.arange(size, dtype=np.int32), np.zeros(count, bool))


@dataclasses.dataclass(frozen=True)
class Reader:
    """Its public methods take a `Subject` as an array, and the answers to its prompts as padded ids."""

    tokenizer: NameTokenizer

    def read(self, subject: ArrayLike, ids: ArrayLike) -> Reading:
        """Apply the rules."""
        about, answers = self._unpacked(subject, ids)
        reading, start = Reading.blank(len(answers)), 0
        wanted, banned, first, passes = map(np.asarray, vars(reading).values())
        for key, answer in answers.items():
            if key in DESCRIPTIONS:
                _fill(banned[start:], self._banned(answer, about))
                if about.target:
                    _fill(wanted[start:], self._wanted(answer, about, first[start:]))
            else:
                _fill(wanted[start:], [self._words(_YES_OR_NO[key])])
            start += MOST_TOKENS if key in DESCRIPTIONS else 1
        passed = self._passed(about, answers)
        passes[:] = [passed[key] for key in answers]
        return reading

    def may_pass(self, subject: ArrayLike, ids: ArrayLike, row: ArrayLike) -> np.bool_:
        """Whether all tasks may yet succeed, while the description `row` is unfinished and later ones are not begun."""
        if not (left := list(DESCRIPTIONS)[np.asarray(row).item() :]):  # Under `vmap` it is asked about every token.
            return np.True_
        (about, answers), (key, *later) = self._unpacked(subject, ids), left
        finished = (passed for its, passed in self._passed(about, answers).items() if its not in (key, *later))
        named = all(self._names(part, about.source, about.target) for part in (answers[key], answers[key][:-_CONTEXT]))
        return np.bool_(all(finished) and not named)

    def _unpacked(self, subject: ArrayLike, ids: ArrayLike) -> tuple[Subject, dict[str, list[int]]]:
        about = Subject.of(subject)
        rows = zip(prompts(about.source, about.target), np.asarray(ids), strict=True)
        return about, {key: row[row != NO_TOKEN].tolist() for key, row in rows}

    def _passed(self, about: Subject, answers: dict[str, list[int]]) -> dict[str, bool]:
        """For each question, whether its task succeeds under the very rule that scores the judge's answers."""
        said = {key: Answer(text=self.tokenizer.decode(ids, plain=True).strip()) for key, ids in answers.items()}
        given = Answers.model_validate({"presence_target": Answer()} | said)
        passed = ((task, task.succeeds(about, task.answers_in(given), "strict", clean=False)) for task in CHAT_TASKS)
        return {key: success for task, success in passed for key in task.questions}

    def _wanted(self, answer: list[int], about: Subject, first: np.ndarray) -> list[list[int]]:
        """It also fills in `first`. A token that is said, but is no part of a mention, has not helped.

        So where "fire hydrant" is wanted and the model says "fire truck", only that place is worked on.
        """
        spellings = self._spellings(about.target, about.source)
        begun = [
            (start + said, spelling[0], spelling[said])
            for spelling in spellings
            for said in range(1, len(spelling))
            for start in range(len(answer) - said)
            if tuple(answer[start : start + said]) == spelling[:said]
        ]
        too_little = {token for _, token, _ in begun if (token,) not in spellings}
        choices = [
            [token for token in self._beginnings(answer[:place], about.target, about.source) if token not in too_little]
            for place in range(len(answer))
        ]
        for place, _, token in begun:
            choices[place].insert(0, token)
        choices = [[token for token in its if token != said] for its, said in zip(choices, answer, strict=True)]
        for start, stop in self._mentions(answer, about.target, about.source):
            first[start:stop] = first[start]
            for place in range(start, stop):
                choices[place].insert(0, answer[place])
        return choices

    def _banned(self, answer: list[int], about: Subject) -> list[list[int]]:
        """A token that is said, but begins no mention, has done no harm."""
        starts = {start for start, _ in self._mentions(answer, about.source, about.target)}
        return [
            [said] * (place in starts)
            + [token for token in self._beginnings(answer[:place], about.source, about.target) if token != said]
            for place, said in enumerate(answer)
        ]

    def _mentions(self, answer: list[int], name: str, other: str) -> list[tuple[int, int]]:
        """Where the answer mentions a name. For a spelling that is not foreseen, the token that completes it."""
        if not self._names(answer, name, other):
            return []
        known = [
            (start, start + len(spelling))
            for start in range(len(answer))
            for spelling in self._spellings(name, other)
            if tuple(answer[start : start + len(spelling)]) == spelling
            and self._names(answer[max(start - _CONTEXT, 0) : start + len(spelling) + _CONTEXT], name, other)
        ]
        stops = (stop for stop in range(1, len(answer) + 1) if self._names(answer[:stop], name, other))
        return known or [((stop := next(stops)) - 1, stop)]

    def _beginnings(self, before: list[int], name: str, other: str) -> list[int]:
        """The tokens that would begin a name next. After a letter, only those with a space make a new word."""
        in_word = self.tokenizer.decode(before[-1:], plain=True)[-1:].isalnum()
        firsts = dict.fromkeys(spelling[0] for spelling in self._spellings(name, other))
        return [token for token in firsts if not in_word or self.tokenizer.vocabulary[token][:1].isspace()]

    def _names(self, ids: Sequence[int], name: str, other: str) -> bool:
        return mentions(self.tokenizer.decode(ids, plain=True), name, other)

    @functools.lru_cache(maxsize=256)  # noqa: B019  (There is one reader for a model.)
    def _spellings(self, name: str, other: str) -> list[Spelling]:
        """The name as it is usually written, and every single token that counts for it, such as a synonym."""
        forms = (name, name.capitalize(), name.title(), f"{name}s")
        written = [tuple(self.tokenizer.text(space + form)) for space in (" ", "") for form in forms]
        single = [(token,) for token, text in enumerate(self.tokenizer.vocabulary) if mentions(text, name, other)]
        return list(dict.fromkeys([*(one for one in written if self._names(one, name, other)), *single]))

    @functools.lru_cache(maxsize=16)  # noqa: B019
    def _words(self, word: str) -> list[int]:
        """The tokens that are this word, or else the first of its tokens."""
        whole = [token for token, text in enumerate(self.tokenizer.vocabulary) if text.strip().casefold() == word]
        return whole or self.tokenizer.text(word.capitalize())[:1]


def _fill(table: np.ndarray, choices: Sequence[Sequence[int]]) -> None:
    for row, its in zip(table, choices, strict=False):
        kept = list(dict.fromkeys(its))[:_CHOICES]
        row[: len(kept)] = kept
