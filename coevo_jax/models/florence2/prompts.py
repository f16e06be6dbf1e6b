"""Florence-2's prompts, and its output as words and boxes."""

import math
import re

from coevo_jax.tasks.answers import Answer, Detection, Question

CAPTION = "What does the image describe?"
DETECT = "Locate the objects with category name in the image."

BINS = 1000
MAX_LENGTH = 128  # An answer's tokens, with the start and end tokens, as in the CrossVLAD benchmark's scorer.
MOST_STARTS = 3  # The judge's ban on repeated 3-grams allows the start token at most this often in a row.
_FRAME = re.compile(r"</?s>|<pad>")
_MARK = re.compile(r"</?[a-z_0-9]+>")
# A label starts at the beginning or after a mark, so the tail of a mark is never taken for one.
_LABELLED = re.compile(r"(?<![^>])([^<>]+)((?:<loc_[0-9]{1,3}>){4,})")
_OUTLINED = re.compile(r"(?<![^>])([^<>]*)<poly>((?:<loc_[0-9]{1,3}>|<sep>)+)")


def locate(name: str) -> str:
    """The prompt of `<OPEN_VOCABULARY_DETECTION>`."""
    return f"Locate {name} in the image."


def region_bins(question: Question) -> list[int]:
    """The region's corners as the numbers of location tokens."""
    sides = (question.width, question.height) * 2
    bins = (math.floor(BINS * value / side) for value, side in zip(question.region, sides, strict=True))
    return [min(max(number, 0), BINS - 1) for number in bins]


def name_region(question: Question) -> str:
    """The prompt of `<REGION_TO_CATEGORY>`."""
    return f"What is the region {''.join(f'<loc_{number}>' for number in region_bins(question))}?"


def parse_text(raw: str) -> Answer:
    """The words of a caption or of a region's name."""
    return Answer(raw=raw, text=" ".join(_MARK.sub(" ", raw).split()))


def parse_boxes(raw: str, width: int, height: int) -> Answer:
    """The labelled boxes, in order. As in the makers' parser, an answer with a polygon has none: it has outlines."""
    text = _FRAME.sub("", raw)
    if "<poly>" in text:
        shapes = [(label, _points(locations, width, height)) for label, locations in _OUTLINED.findall(text)]
        return Answer(raw=raw, outlines=[_around(label, points) for label, points in shapes if len(points) > 2])
    detections = []
    for label, locations in _LABELLED.findall(text):
        points = _points(locations, width, height) if label.strip() else []
        for first, second in zip(points[::2], points[1::2], strict=False):
            detections.append(Detection(label=label.strip(), box=(*first, *second)))
    return Answer(raw=raw, detections=detections)


def _points(locations: str, width: int, height: int) -> list[tuple[float, float]]:
    centres = [(int(number) + 0.5) / BINS for number in re.findall("[0-9]+", locations)]
    return [(round(x * width, 4), round(y * height, 4)) for x, y in zip(centres[::2], centres[1::2], strict=False)]


def _around(label: str, points: list[tuple[float, float]]) -> Detection:
    xs, ys = zip(*points, strict=True)
    return Detection(label=label.strip(), box=(min(xs), min(ys), max(xs), max(ys)))
