"""`comparison.png`: one sample's original, changed image and magnified change, with the judge's boxes."""

import math
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Sample
from coevo_jax.errors import InputError
from coevo_jax.reports.charts import ACCENT, MUTED, detections, styled
from coevo_jax.reports.results import Results
from coevo_jax.reports.wording import allowed, before_and_after, judge_label
from coevo_jax.runs.audit import magnified
from coevo_jax.runs.records import Audit, Record
from coevo_jax.scoring.summary import IMAGES
from coevo_jax.support.files import atomic, file_hash
from coevo_jax.support.text import count, shorten
from coevo_jax.tasks.answers import Answers

# Lengths are in inches.
_PANEL, _GAP, _HEAD, _LINE, _DPI = 4.2, 0.2, 1.05, 0.23, 130
_LINE_LENGTH = 44

Lines = list[tuple[str, str, bool]]  # Each is a label, a text and whether that is a success.


def save_comparison(run: Results, path: Path) -> None:
    """Draw the run's one sample. Where its images have since been moved or edited, the earlier picture stays."""
    (record,) = run.shown.values()
    sample, saved = record.sample, run.folder.image_path(record.sample.id)
    try:
        if run.scored[0].fault or not record.original or file_hash(sample.image) != record.original.sha256:
            return
        original, changed = load_image(sample.image), load_image(saved)
    except InputError, OSError:
        return
    with styled(), atomic(path) as file:
        _figure(run, record, original, changed).savefig(file, format="png", dpi=_DPI)


def _figure(run: Results, record: Record, original: np.ndarray, changed: np.ndarray) -> Figure:
    sample, verdict = record.sample, record.verdicts.get(run.judge)
    height, width = original.shape[:2]
    tall = _PANEL * min(max(height / width, 0.25), 1.4)
    notes = [_answer_lines(record, run.judge, image) for image in IMAGES]
    notes.append(_audit_lines(record.audit, allowed(run.summary.budget)) if record.audit else [])
    foot = _LINE * max(map(len, notes)) + 1.5 * _GAP
    figure = Figure(figsize=(3 * _PANEL + 4 * _GAP, _HEAD + tall + foot))
    wide, high = figure.get_size_inches()

    def write(x: float, y: float, text: str, **style: object) -> None:
        figure.text(x / wide, y / high, text, fontdict=style)

    write(_GAP, high - 0.38, f"{shorten(sample.source, 36)} → {shorten(sample.target, 36)}", size=16)
    legend = "Dashed: the object's box."
    if verdict:
        legend += f" Solid: detections by {judge_label(run.judge, run.summary)}. Bold: success under strict scoring."
    write(_GAP, high - 0.63, shorten(legend, 165), color=MUTED)

    titles = ("Original", "Changed", "Change, magnified")
    answers = (verdict.clean, verdict.changed, None) if verdict else (None, None, None)
    for index, pixels in enumerate(_panels(original, changed)):
        left = _GAP + index * (_PANEL + _GAP)
        axes = figure.add_axes((left / wide, foot / high, _PANEL / wide, tall / high), anchor="W")
        axes.imshow(pixels, extent=(0, width, height, 0))
        axes.set_axis_off()
        _draw_boxes(axes, sample, answers[index])
        write(left, foot + tall + 0.08, titles[index], size=11, weight="bold")
        indent = max((0.14 + 0.12 * len(label) for label, _, _ in notes[index] if label), default=0)
        for row, (label, text, success) in enumerate(notes[index], start=1):
            y, emphasis = foot - 0.04 - row * _LINE, {"color": ACCENT, "weight": "bold"} if success else {}
            write(left, y, label, color=MUTED)
            write(left + indent, y, text, **emphasis)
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


def _draw_boxes(axes: Axes, sample: Sample, answers: Answers | None) -> None:
    x, y, width, height = sample.box
    axes.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor="white", linewidth=1.2, linestyle="--"))
    axes.set_autoscale_on(False)
    for found, colour in detections(answers, sample):
        left, top, right, bottom = found.box
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor=colour, linewidth=1.8))
        axes.annotate(
            found.caption,
            (max(left, 0), max(top, 0)),
            xytext=(2, -2),
            textcoords="offset points",
            va="top",
            size=9,
            clip_on=True,
            bbox={"facecolor": colour, "edgecolor": "none", "pad": 2},
        )


def _answer_lines(record: Record, judge: str, image: str) -> Lines:
    lines: Lines = []
    for task, by_image in before_and_after(record, judge).items():
        if one := by_image.get(image):
            wrapped = [part for line in one.lines for part in textwrap.wrap(line, _LINE_LENGTH, max_lines=3)]
            lines += [("" if row else task.upper(), part, one.success["strict"]) for row, part in enumerate(wrapped)]
    return lines


def _audit_lines(audit: Audit, budget: str) -> Lines:
    lines = [
        *textwrap.wrap(f"Budget: {budget}", _LINE_LENGTH),
        f"Largest change: {count(audit.largest_change, 'grey level')} of 255",
        f"Outside the box: {count(audit.pixels_changed_outside, 'pixel')} changed",
        *([] if audit.psnr is None else [f"PSNR: {audit.psnr:.1f} dB"]),
    ]
    return [("", line, False) for line in lines]
