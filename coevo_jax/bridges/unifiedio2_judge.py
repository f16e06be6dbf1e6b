"""UnifiedIO-2 as a judge: its prompts and coordinates. The model itself is in `coevo_jax.bridges.unifiedio2_model`."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from coevo_jax.bridges import outputs
from coevo_jax.bridges.outputs import Corners, Vocabulary
from coevo_jax.bridges.pixels import pack
from coevo_jax.support.parent import Child
from coevo_jax.tasks.answers import Answers, Question

VOCABULARY = Vocabulary(
    words=range(3, 32000), bins=range(32999, 31999, -1), end=1, mark=lambda bin: f"<extra_id_{200 + bin}>"
)

# The first of each task's prompts in the authors' list, from which their runner would draw at random.
CAPTION = "Caption this image."
DETECT = "Find the COCO objects."

_SIDE = np.float32(384)
_LAST_BIN = np.float32(999)
_SWAP = [1, 0, 3, 2]  # The model gives y before x.


class Canvas:
    """Where the original lies on the model's square: the image that it sees is scaled to fit, and centred.

    That image may be the original stretched. The sums are in float32 and rounded down, as the authors' are.
    """

    def __init__(self, width: int, height: int, question: Question) -> None:
        size = np.array([width, height] * 2, np.float32)
        self._question, self._scale = question, _SIDE / size.max()
        self._padding = (_SIDE - np.floor(size * self._scale)) // 2
        self._stretch = size / np.array([question.width, question.height] * 2)

    def region(self) -> list[int]:
        """The bins of the question's region: top, left, bottom, right."""
        corners = (outputs.clipped(self._question.region, self._question) * self._stretch).astype(np.float32)
        placed = np.clip(corners * self._scale + self._padding, 0, _SIDE)
        return (placed / _SIDE * _LAST_BIN).astype(int)[_SWAP].tolist()

    def to_box(self, bins: Sequence[int]) -> Corners:
        """Four bins in pixels of the original."""
        placed = np.array(bins)[_SWAP] / _LAST_BIN * _SIDE
        return outputs.clipped(((placed - self._padding) / self._scale / self._stretch).tolist(), self._question)


class UnifiedIo2Judge:
    """Five prompts in three batches, with the lengths and thresholds of the authors' runner.

    Unlike the runner it suppresses no overlapping box, since that would drop a second label on the same object.
    """

    def __init__(self, bridge: Child) -> None:
        self._bridge = bridge
        self._generate = functools.partial(VOCABULARY.generate, bridge)

    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        canvas = Canvas(pixels.shape[1], pixels.shape[0], question)
        self._bridge.call("set_image", pack(pixels))
        caption, name = self._generate(prompts=[CAPTION, name_region(canvas.region())], max_tokens=64, threshold=None)
        queries = [locate(question.target), locate(question.source)]
        located = self._generate(prompts=queries, max_tokens=256, threshold=0.3)
        (detected,) = self._generate(prompts=[DETECT], max_tokens=256, threshold=0.5)
        boxes = outputs.detections(detected, canvas.to_box, question)
        places = outputs.locations(located, canvas.to_box, question, may_decline=True)
        return outputs.all_answers(caption, name, boxes, *places)


def locate(name: str) -> str:
    """The localisation prompt. The name loses its brackets, with which the tokenizer would read special tokens."""
    plain = " ".join(re.sub(r"[<>\[\]]", " ", name).split())
    return f'Return the bounding boxes and categories of region matching "{plain}"'


def name_region(bins: Sequence[int]) -> str:
    return f"What is the category of the object at {' '.join(map(VOCABULARY.mark, bins))}?"
