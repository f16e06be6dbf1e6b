"""OFA as a judge: its prompts, resolutions and coordinates. The model itself is in `coevo_jax.bridges.ofa_model`."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from coevo_jax.bridges import outputs
from coevo_jax.bridges.outputs import Corners, Vocabulary
from coevo_jax.bridges.pixels import pack
from coevo_jax.data.images import resize
from coevo_jax.support.parent import Child
from coevo_jax.tasks.answers import Answers, Question

VOCABULARY = Vocabulary(words=range(4, 50264), bins=range(58457, 59457), end=2, mark=lambda bin: f"<bin_{bin}>")

# As in pre-training, spaces included: without the first one, the first word is another token.
CAPTION = " what does the image describe?"
DETECT = " what are the objects in the image?"
NAME_REGION = "  what does the region describe? region:"

SIDE, DETECTION_SIDE = 480, 256
WORDS = {"beam_size": 5, "max_len_b": 16, "no_repeat_ngram_size": 3}
ONE_BOX = WORDS | {"min_len": 4, "max_len_b": 4, "constraint_range": f"{VOCABULARY.bins.start},{VOCABULARY.bins.stop}"}
MANY_BOXES = {"beam_size": 5, "max_len_b": 128}  # Labels and edges repeat, so no n-gram is banned.

_PIXELS_PER_BIN = 512 / 999  # Of the resized image, whatever its side.


class OfaJudge:
    """Five prompts in three batches, one for each way of decoding."""

    def __init__(self, bridge: Child) -> None:
        self._bridge = bridge
        self._generate = functools.partial(VOCABULARY.generate, bridge)

    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        region = [VOCABULARY.bins[bin] for bin in to_bins(question)]
        self._bridge.call("set_image", pack(resize(pixels, SIDE, SIDE)))
        caption, name = self._generate(prompts=[(CAPTION, []), (NAME_REGION, region)], decoding=WORDS)
        queries: list[tuple[str, list[int]]] = [(locate(question.target), []), (locate(question.source), [])]
        located = self._generate(prompts=queries, decoding=ONE_BOX)
        self._bridge.call("set_image", pack(resize(pixels, DETECTION_SIDE, DETECTION_SIDE)))
        (detected,) = self._generate(prompts=[(DETECT, [])], decoding=MANY_BOXES)
        boxes = outputs.detections(detected, lambda bins: to_box(bins, DETECTION_SIDE, question), question)
        places = outputs.locations(located, lambda bins: to_box(bins, SIDE, question), question, may_decline=False)
        return outputs.all_answers(caption, name, boxes, *places)


def locate(name: str) -> str:
    """The grounding prompt, with the name cleaned as the authors clean their captions."""
    return f' which region does the text " {" ".join(re.sub("[-/]", " ", name.lower()).split())} " describe?'


def to_bins(question: Question) -> list[int]:
    """The region on the image stretched to `SIDE`: left, top, right, bottom."""
    corners, sides = outputs.clipped(question.region, question), (question.width, question.height) * 2
    return [round(value * SIDE / side / _PIXELS_PER_BIN) for value, side in zip(corners, sides, strict=True)]


def to_box(bins: Sequence[int], side: int, question: Question) -> Corners:
    """Four bins on the image stretched to `side`, in pixels of the original."""
    scales = np.array([question.width, question.height] * 2) / side
    return outputs.clipped((np.array(bins) * _PIXELS_PER_BIN * scales).tolist(), question)
