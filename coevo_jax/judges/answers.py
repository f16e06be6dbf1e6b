"""What a judge says about one image, in the one form that all judges share."""

from pydantic import BaseModel


class Detection(BaseModel, frozen=True):
    """A labelled box: left, top, right, bottom in pixels of the upright original."""

    label: str
    box: tuple[float, float, float, float]
    score: float | None = None


class Answer(BaseModel, frozen=True):
    """One answer. `raw` is the model's own output, where it writes text; the rest is parsed from it."""

    raw: str = ""
    text: str = ""
    detections: list[Detection] = []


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
