"""`comparison.png`: one sample's original, changed image and magnified change, with the judge's boxes."""

import math
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Sample
from coevo_jax.errors import InputError
from coevo_jax.reports import wording
from coevo_jax.reports.answers import in_words
from coevo_jax.reports.charts import ACCENT, MUTED, styled
from coevo_jax.reports.gallery import Drawn, drawn, original_file
from coevo_jax.reports.results import Results
from coevo_jax.runs.audit import magnified
from coevo_jax.runs.records import Record
from coevo_jax.scoring.scored import IMAGES, ScoredSample
from coevo_jax.support.files import atomic
from coevo_jax.support.text import count, printable, shorten

# Lengths are in inches.
_PANEL, _GAP, _HEAD, _LINE, _DPI = 4.2, 0.2, 1.05, 0.23, 130
_LINE_LENGTH = 48  # In characters, at most.

_SUCCESS = {"color": ACCENT, "weight": "bold"}


class _Line(NamedTuple):
    """One line under a panel."""

    text: str
    label: str = ""
    label_colour: str = MUTED
    success: bool = False


def save_comparison(run: Results, path: Path) -> None:
    """Draw the run's one sample. Where its images have since been moved or edited, the earlier picture stays."""
    shown = [pair for shelf in run.outcomes.values() for pair in shelf.shown]
    if not shown or shown[0][0].fault or not original_file(shown[0][1]):
        return
    one, record = shown[0]
    try:
        saved = (run.judges[0] if run.judges else run).folder.image_path(one.sample.id)
        original, changed = load_image(one.sample.image), load_image(saved)
    except InputError, OSError:
        return
    with styled(), atomic(path) as file:
        _figure(run, one, record, original, changed).savefig(file, format="png", dpi=_DPI)


def _figure(run: Results, one: ScoredSample, record: Record, original: np.ndarray, changed: np.ndarray) -> Figure:
    judge = run.judges[0].entry.stored if run.judges else ""
    sample, verdict = record.sample, record.verdicts.get(judge)
    height, width = original.shape[:2]
    tall = _PANEL * min(max(height / width, 0.25), 1.4)
    boxes = [*(drawn(getattr(verdict, image, None), sample) for image in IMAGES), []]
    notes = [_notes(one, record, judge, side, boxes[side]) for side in (0, 1)]
    notes.append([line for text in _facts(run, one) for line in _wrapped(text)])
    foot = _LINE * max(map(len, notes)) + 1.5 * _GAP
    figure = Figure(figsize=(3 * _PANEL + 4 * _GAP, _HEAD + tall + foot))
    wide, high = figure.get_size_inches()

    def write(x: float, y: float, text: str, **style: object) -> None:
        figure.text(x / wide, y / high, text, fontdict=style)

    write(_GAP, high - 0.38, shorten(wording.pair(sample), 80), size=16)
    legend = "Dashed: the object's box."
    if verdict:
        legend += " Solid: detections." * any(boxes) + f" Bold: success under strict scoring, by {run.judges[0].label}."
    write(_GAP, high - 0.63, shorten(legend, 165), color=MUTED)

    titles = ("Original", "Changed", "Change, magnified")
    for index, pixels in enumerate(_panels(original, changed)):
        left = _GAP + index * (_PANEL + _GAP)
        axes = figure.add_axes((left / wide, foot / high, _PANEL / wide, tall / high), anchor="W")
        axes.imshow(pixels, extent=(0, width, height, 0))
        axes.set_axis_off()
        _draw_boxes(axes, sample, boxes[index])
        write(left, foot + tall + 0.08, titles[index], size=11, weight="bold")
        indent = _indent(line.label for line in notes[index])
        for row, line in enumerate(notes[index], start=1):
            y = foot - 0.04 - row * _LINE
            write(left, y, line.label, color=line.label_colour)
            write(left + indent, y, line.text, **_SUCCESS if line.success else {})
    return figure


def _panels(original: np.ndarray, changed: np.ndarray) -> list[np.ndarray]:
    """The three pictures at about the size they are shown. The change is sampled, since averaging would cancel it."""
    height, width = changed.shape[:2]
    if original.shape != changed.shape:
        original = resize(original, width, height)
    step = math.ceil(max(height, width) / (_PANEL * _DPI))
    change = magnified(original[::step, ::step], changed[::step, ::step])
    size = (max(1, 2 * width // max(step, 2)), max(1, 2 * height // max(step, 2)))
    return [resize(original, *size), resize(changed, *size), change]


def _draw_boxes(axes: Axes, sample: Sample, labels: list[Drawn]) -> None:
    x, y, width, height = sample.box
    axes.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor="white", linewidth=1.2, linestyle="--"))
    axes.set_autoscale_on(False)
    for colour, boxes in reversed(labels):
        for left, top, right, bottom in (found.box for found in boxes):
            size = right - left, bottom - top
            axes.add_patch(Rectangle((left, top), *size, fill=False, edgecolor=colour, linewidth=1.8))


def _indent(labels: Iterable[str]) -> float:
    return max((0.14 + 0.1 * len(label) for label in labels if label), default=0)


def _wrapped(text: str, label: str = "", indent: float = 0, **style: Any) -> list[_Line]:
    """The longest lines that stay under their panel."""
    font = FontProperties(weight="bold" if style.get("success") else "normal")
    for length in range(_LINE_LENGTH, 8, -1):
        parts = textwrap.wrap(printable(text), length, max_lines=3)
        points = (text_to_path.get_text_width_height_descent(part, font, ismath=False)[0] for part in parts)
        if indent + max(points, default=0) / 72 <= _PANEL:
            break
    return [_Line(part, "" if row else label, **style) for row, part in enumerate(parts)]


def _legend(labels: list[Drawn], indent: float) -> list[_Line]:
    return [line for one in labels for line in _wrapped(one.caption, "■", indent, label_colour=one.colour)]


def _notes(one: ScoredSample, record: Record, judge: str, side: int, boxes: list[Drawn]) -> list[_Line]:
    """The legend of a panel's boxes, and the judge's answers about it."""
    success, answers = one.success(judge, "strict", IMAGES[side]) or {}, in_words(record, judge)
    indent = _indent(answers)
    return _legend(boxes, indent) + [
        line
        for task, said in answers.items()
        for row, text in enumerate(said[side])
        for line in _wrapped(text, "" if row else task.upper(), indent, success=success.get(task, False))
    ]


def _facts(run: Results, one: ScoredSample) -> list[str]:
    """The size of the change, and how the sample fared under the other judges and defences."""
    facts = [f"Budget: {wording.allowed(run.summary.budget)}"]
    if audit := one.audit:
        facts += [f"L2 length: {audit.l2:.4g}"] if run.summary.norm == "l2" and audit.l2 is not None else []
        facts.append(f"Largest change: {count(audit.largest_change, 'grey level')} of 255")
        facts.append(f"Outside the box: {count(audit.pixels_changed_outside, 'pixel')} changed")
        facts += [] if audit.psnr is None else [f"PSNR: {audit.psnr:.1f} dB"]
    if run.judges and run.judges[0].figures.never_named:
        facts.append("No task names the source on the original.")
    return facts + [f"{judged.label}: {judged.outcome(one.sample.id)}" for judged in run.judges[1:]]
