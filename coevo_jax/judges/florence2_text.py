"""Florence-2's prompts, and its output as words and boxes."""

import math
import re

from coevo_jax.judges.answers import Answer, Detection
from coevo_jax.judges.protocol import Question

CAPTION = "What does the image describe?"
DETECT = "Locate the objects with category name in the image."

_BINS = 1000
_FRAME = re.compile(r"</?s>|<pad>")
_MARK = re.compile(r"</?[a-z_0-9]+>")
# A label starts at the beginning or after a mark, so the tail of a mark is never taken for one.
_LABELLED = re.compile(r"(?<![^>])([^<>]+)((?:<loc_[0-9]{1,3}>){4,})")


def locate(name: str) -> str:
    """The prompt of `<OPEN_VOCABULARY_DETECTION>`."""
    return f"Locate {name} in the image."


def name_region(question: Question) -> str:
    """The prompt of `<REGION_TO_CATEGORY>`."""
    sides = (question.width, question.height) * 2
    bins = (math.floor(_BINS * value / side) for value, side in zip(question.region, sides, strict=True))
    return f"What is the region {''.join(f'<loc_{min(max(number, 0), _BINS - 1)}>' for number in bins)}?"


def parse_text(raw: str) -> Answer:
    """The words of a caption or of a region's name."""
    return Answer(raw=raw, text=" ".join(_MARK.sub(" ", raw).split()))


def parse_boxes(raw: str, width: int, height: int) -> Answer:
    """The labelled boxes, in order. As in the makers' parser, an answer with a polygon has none."""
    labelled = [] if "<poly>" in raw else _LABELLED.findall(_FRAME.sub("", raw))
    detections = []
    for label, locations in labelled:
        centres = [(int(number) + 0.5) / _BINS for number in re.findall("[0-9]+", locations)]
        for start in range(0, len(centres) - 3, 4) if label.strip() else ():
            left, top, right, bottom = centres[start : start + 4]
            box = (round(left * width, 4), round(top * height, 4), round(right * width, 4), round(bottom * height, 4))
            detections.append(Detection(label=label.strip(), box=box))
    return Answer(raw=raw, detections=detections)
