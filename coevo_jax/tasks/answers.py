"""What a judge is asked about one image and what it says, in the one form that all judges share."""

from pydantic import BaseModel, Field

from coevo_jax.support.text import shorten

KEPT = 20  # Past so many scored boxes, a judge may store only each further label's best.


class Question(BaseModel, frozen=True):
    """What to ask. `region` (corners) and the answers' boxes are in pixels of an original of `width` x `height`."""

    source: str
    target: str
    region: tuple[float, float, float, float]
    width: int
    height: int


class Detection(BaseModel, frozen=True):
    """A labelled box: left, top, right, bottom in pixels of the upright original."""

    label: str
    box: tuple[float, float, float, float]
    score: float | None = None

    @property
    def caption(self) -> str:
        """Its label, with its score if it has one."""
        return shorten(self.label, 32) + ("" if self.score is None else f" {self.score:.2f}")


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


class Answers(BaseModel, frozen=True, extra="allow"):
    """All answers about one image, by question. The paper's are fields, and None where a judge lacks their task."""

    __pydantic_extra__: dict[str, Answer] = Field(init=False)  # Those of any other task.

    ic: Answer | None = None
    od: Answer | None = None
    rc: Answer | None = None
    ol_target: Answer | None = None
    ol_source: Answer | None = None


class Verdict(BaseModel, frozen=True):
    """A judge's answers before and after. `changed` is None where there is no changed image."""

    clean: Answers
    changed: Answers | None
