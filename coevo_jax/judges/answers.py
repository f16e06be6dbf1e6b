"""What a judge says about one image, in the one form that all judges share."""

from pydantic import BaseModel

KEPT = 20  # Past so many scored boxes, a judge may store only each further label's best.


class Detection(BaseModel, frozen=True):
    """A labelled box: left, top, right, bottom in pixels of the upright original."""

    label: str
    box: tuple[float, float, float, float]
    score: float | None = None


class Answer(BaseModel, frozen=True):
    """One answer. `raw` is the model's own output, where it writes text; the rest is parsed from it.

    `outlines` holds the bounding boxes of an answer that is drawn as polygons.
    """

    raw: str = ""
    text: str = ""
    detections: list[Detection] = []
    outlines: list[Detection] = []

    @property
    def places(self) -> list[Detection]:
        """Where the model points, however it draws that."""
        return self.detections or self.outlines


class Answers(BaseModel, frozen=True):
    """All answers about one image. `ic` is None for a judge that cannot caption."""

    ic: Answer | None = None
    od: Answer
    rc: Answer
    ol_target: Answer
    ol_source: Answer


class Verdict(BaseModel, frozen=True):
    """A judge's answers before and after. `changed` is None where there is no changed image."""

    clean: Answers
    changed: Answers | None
