"""Florence-2's prompts about a sample, and wanted answers that its judge is able to say, as token ids."""

import dataclasses
import functools
import math
import re
from collections.abc import Sequence

import numpy as np

from coevo_jax.errors import InputError
from coevo_jax.models.florence2 import prompts
from coevo_jax.models.florence2.prompts import BINS, MAX_LENGTH, MOST_STARTS
from coevo_jax.models.scene import Scene
from coevo_jax.tasks import role
from coevo_jax.tasks.answers import Detection
from coevo_jax.tasks.boxes import iou
from coevo_jax.tasks.names import renamed
from coevo_jax.tasks.paper import MIN_IOU, MIN_REGION_IOU

Token = tuple[int, int, int]  # The id that is fed back, and the lowest and the highest that would do as well.


@dataclasses.dataclass(frozen=True)
class Script:
    """The parts of prompts and answers. An answer here begins after its opening `<s>` tokens."""

    scene: Scene

    def special(self, token: str) -> int:
        """The id of a token such as `<s>`."""
        return int(self.scene.tokenizer.special(token))

    @property
    def end(self) -> Token:
        """`</s>`."""
        return (self.special("</s>"),) * 3

    def prompt(self, task: str, name: str) -> list[int]:
        """The judge's prompt. Only "ol" reads the name."""
        encode = self.scene.tokenizer.text
        if task == "rc":
            before, *marks, after = re.split("(<loc_[0-9]+>)", prompts.name_region(self.scene.question))
            ids = [*encode(before), *map(self.special, marks[::2]), *encode(after)]
        else:
            ids = encode({"ic": prompts.CAPTION, "od": prompts.DETECT, "ol": prompts.locate(name)}[task])
        return [self.special("<s>"), *ids, self.special("</s>")]

    def box(self, slack: float, corners: Sequence[float] | None = None) -> list[Token]:
        """A box's four locations, by default the object's, each with those within `slack` times the side."""
        bins = np.array(corners or prompts.region_bins(self.scene.question), int)
        reach = (slack * np.tile(np.maximum(bins[2:] - bins[:2], 1), 2)).astype(int)
        ranges = np.stack([bins, bins - reach, bins + reach], axis=1).clip(0, BINS - 1)
        return list(map(tuple, (self.special("<loc_0>") + ranges).tolist()))

    def target(self) -> list[Token]:
        """The target's name."""
        name = self._words(self.scene.sample.target)
        if not self._can_say(name, more=4):
            raise InputError(
                f"Florence-2 can never say the target {self.scene.sample.target!r}: it is too long for an answer, "
                "or holds the same three tokens twice, which the model's decoding forbids. Give another name"
            )
        return name

    def runner_up(self) -> str:
        """What the model calls the clean region if it may not begin a name for the source. This costs a pass."""
        sample, tokenizer = self.scene.sample, self.scene.tokenizer
        spellings = (sample.source, sample.source.capitalize(), f" {sample.source}")
        own = {tokenizer.text(spelling)[0] for spelling in spellings}
        firsts = [
            token
            for token, text in enumerate(tokenizer.vocabulary)
            if text[:1].isalpha() and token not in own and role(text, sample) == "other"
        ]
        name = prompts.parse_text(self.scene.say(self.prompt("rc", ""), firsts).partition("<loc_")[0]).text
        return name if self._can_say(self._words(name), more=4) else ""

    def source(self) -> list[Token]:
        """As much of the source's name as can be said. The rules do not read the label of a query's answer."""
        name = self._words(self.scene.sample.source)
        while not self._can_say(name, more=4):
            name.pop()
        return name

    def caption(self, caption: str) -> list[Token]:
        """The caption or, if it cannot be said, the most of its first words that can and that name the target.

        Failing that it is the template, and failing that the target's name.
        """
        beginnings = (caption[: word.end()] for word in reversed(list(re.finditer(r"\S+", caption))))
        named = [one for one in beginnings if role(one, self.scene.sample) == "target"]
        choices = map(self._words, [caption, *named, self.scene.template])
        return next(filter(self._can_say, choices), None) or self.target()

    def renamed_caption(self, *, must_name: bool) -> str:
        """The model's own caption of the clean image, with the target in place of the source. This costs a pass.

        It is the template if that still names the source or, where it `must_name` the target, does not.
        """
        sample = self.scene.sample
        own = prompts.parse_text(self.scene.say(self.prompt("ic", ""))).text
        caption = renamed(own, sample.source, sample.target)
        suits = role(caption, sample) in (("target",) if must_name else ("target", "other"))
        return caption if suits and any(map(str.isalpha, caption)) else self.scene.template

    def detections(self, slack: float, others_slack: float) -> list[Token]:
        """What the model detects in the clean image, with the target in place of the object and without the source."""
        return self._with_others({self.scene.sample.target: self.target() + self.box(slack)}, others_slack, MIN_IOU)

    def vanished(self, slack: float) -> list[list[Token]]:
        """The ways to miss the object: with no box for it, or with the wrong name on less than half of it.

        An empty answer is not among them, since a model may never have learnt to give one. No other box is kept that
        `slack` could take to the object.
        """
        left, _, right, _ = prompts.region_bins(self.scene.question)
        shares = (0.75, 0.55)  # Of the way across: the left edge that is fed back, and the least that would do.
        edge = [self.special("<loc_0>") + math.ceil(left + share * (right - left)) for share in shares]
        part = [(edge[0], edge[1], self.special("<loc_0>") + BINS - 1), *self.box(BINS)[1:]]
        ways: list[dict[str, list[Token]]] = [{}, {self.scene.sample.target: self.target() + part}]
        most_iou = MIN_REGION_IOU * (1 - 2 * slack) ** 2
        return [answer for entries in ways if (answer := self._with_others(entries, slack, most_iou))]

    @functools.cached_property
    def _detected(self) -> list[Detection]:
        """What the model detects in the clean image. This costs a pass."""
        return prompts.parse_boxes(self.scene.say(self.prompt("od", "")), BINS, BINS).detections

    def _with_others(self, entries: dict[str, list[Token]], slack: float, most_iou: float) -> list[Token]:
        """The model lists its labels in alphabetical order, each once with all of its boxes.

        A box with which the answer could not be said is left out.
        """

        def listed(entries: dict[str, list[Token]]) -> list[Token]:
            return [token for label in sorted(entries, key=str.lower) for token in entries[label]]

        sample, region = self.scene.sample, prompts.region_bins(self.scene.question)
        for found in self._detected:
            entry = entries.get(found.label, self._words(found.label)) + self.box(slack, found.box)
            bystander = role(found.label, sample) == "other" and iou(found.box, region) < most_iou
            if bystander and self._can_say(listed(entries | {found.label: entry})):
                entries[found.label] = entry
        return listed(entries)

    def _words(self, words: str) -> list[Token]:
        return [(token, token, token) for token in self.scene.tokenizer.text(words)]

    def _can_say(self, answer: Sequence[Token], more: int = 0) -> bool:
        """Whether it repeats no 3-gram and, with `more` tokens, fits between the longest opening and `</s>`."""
        ids = [token[0] for token in answer]
        grams = list(zip(ids, ids[1:], ids[2:], strict=False))
        room = min(MAX_LENGTH, self.scene.tokenizer.positions) - 2 - MOST_STARTS
        return len(set(grams)) == len(grams) and len(ids) + more <= room
