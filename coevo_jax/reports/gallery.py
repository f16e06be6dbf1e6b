"""The gallery: a few samples of each outcome in full, and links to the rest."""

import base64
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from coevo_jax.data.samples import Sample
from coevo_jax.reports.results import OUTCOMES, Results, outcome
from coevo_jax.reports.wording import Said, before_and_after, smallest_budget
from coevo_jax.runs.records import Record
from coevo_jax.tasks import role
from coevo_jax.tasks.answers import Answers, Detection

COLOURS = {"source": "#56b4e9", "target": "#f0a030", "other": "#d8dce0"}
DRAWN_DETECTIONS = 6


class Links(NamedTuple):
    """URLs of a sample's files, relative to the page. `image` is None where none was saved, or it is damaged."""

    id: str
    record: str
    image: str | None


@dataclasses.dataclass(frozen=True)
class Card:
    """One sample in full. `panels` holds the boxes to draw on the original and on the changed image."""

    record: Record
    links: Links
    thumbnail: str | None
    answers: dict[str, dict[str, Said]]
    panels: list[list[tuple[Detection, str]]]
    smallest_budget: str
    problem: str | None


@dataclasses.dataclass(frozen=True)
class Shelf:
    """The samples of one run that had one outcome."""

    cards: list[Card] = dataclasses.field(default_factory=list)
    rest: list[Links] = dataclasses.field(default_factory=list)


def shelves(run: Results, place: Path) -> dict[str, Shelf]:
    """The run's samples by outcome, for a page in the folder `place`."""
    base = quote(os.fsencode(Path(os.path.relpath(run.folder.path, place)).as_posix()))

    def url(path: Path) -> str:
        return f"{base}/{path.parent.name}/{quote(path.name)}"

    found = {kind: Shelf() for kind in OUTCOMES}
    for one in run.scored:
        if kind := outcome(one, run.judge):
            name = one.sample.id
            image = url(run.folder.image_path(name)) if one.audit and not one.fault else None
            links = Links(name, url(run.folder.record_path(name)), image)
            if name in run.shown:
                found[kind].cards.append(_card(run, run.shown[name], links, one.fault))
            else:
                found[kind].rest.append(links)
    return {kind: shelf for kind, shelf in found.items() if shelf.cards}


def drawn(answers: Answers | None, sample: Sample) -> Iterator[tuple[Detection, str]]:
    """The detections worth drawing, each with its colour, the most important last so that it lies on top."""
    roles = [(found, role(found.label, sample)) for found in (answers.od.detections if answers and answers.od else ())]
    firsts = {its: found for found, its in reversed(roles)}
    chosen = sorted(roles, key=lambda pair: (pair[1] == "other", pair[0] is not firsts[pair[1]]))[:DRAWN_DETECTIONS]
    return ((found, COLOURS[its]) for found, its in reversed(chosen))


def data_url(media_type: str, content: bytes) -> str:
    """The content as a URL, to be part of the page."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _card(run: Results, record: Record, links: Links, fault: str | None) -> Card:
    path, verdict = run.folder.thumbnail_path(record.sample.id), record.verdicts.get(run.judge)
    smallest = run.verdict.smallest_budgets if run.verdict else {}
    return Card(
        record,
        links,
        data_url("image/jpeg", path.read_bytes()) if links.image and record.original and path.is_file() else None,
        before_and_after(verdict, record.sample) if verdict else {},
        [list(drawn(answers, record.sample)) for answers in ((verdict.clean, verdict.changed) if verdict else ())],
        smallest_budget(smallest[record.sample.id]) if record.sample.id in smallest else "",
        record.reason or fault,
    )
