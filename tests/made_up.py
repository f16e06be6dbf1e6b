"""Run folders with made-up answers, for testing scores and reports without a model."""

from pathlib import Path

import numpy as np

from coevo_jax.data.images import save_png
from coevo_jax.data.samples import Box, Dataset, Sample
from coevo_jax.runs import resuming
from coevo_jax.runs.audit import finished_record
from coevo_jax.runs.records import Audit, ModelInfo, Original, Record, RunInfo, SavedImage, SearchLog
from coevo_jax.support.files import file_hash, write_text
from coevo_jax.tasks import Task
from coevo_jax.tasks.answers import Answer, Answers, Detection, Verdict
from coevo_jax.tasks.paper import CAPTION

BOX = Box(10, 10, 40, 30)
HERE, ELSEWHERE = BOX.corners, (60, 40, 80, 60)
MODEL = ModelInfo(name="model", source="maker/model", revision="aaaa")
OTHER = ModelInfo(name="other", source="maker/other", revision="bbbb")
ALL = "ic od rc ol"
FIFTH = Task(name="quiz_1", title="Quiz", questions=("quiz_1",), strict=CAPTION.strict, describe=CAPTION.describe)


def sample(id="s", source="cat", target="dog", box=BOX):
    return Sample(id=id, image=Path("/photos") / f"{id}.png", box=box, source=source, target=target)


def boxes(*found):
    """An answer from (label, corners) pairs."""
    return Answer(detections=[Detection(label=label, box=box) for label, box in found])


def answers(one, passed="", captions=True):
    """Answers that give the target on the tasks named in `passed`, and the source on the others."""
    name = {task: one.target if task in passed else one.source for task in ALL.split()}
    found, missed = boxes(("", one.box.corners)), boxes()
    return Answers(
        ic=Answer(raw=f"<s>a {name['ic']}</s>", text=f"a {name['ic']}") if captions else None,
        od=boxes((name["od"], one.box.corners)),
        rc=Answer(text=name["rc"]),
        ol_target=found if "ol" in passed else missed,
        ol_source=missed if "ol" in passed else found,
    )


def record(one, passed="", *, status="done", judges=("model",), captions=True, sha256="same"):
    """A record whose changed image succeeds on the tasks in `passed`, and whose clean one on none."""
    if status in ("unreadable", "skipped"):
        return Record(sample=one, status=status, reason="cut off" if status == "unreadable" else "no cell")
    done = status == "done"
    verdict = Verdict(clean=answers(one, "", captions), changed=answers(one, passed, captions) if done else None)
    return Record(
        sample=one,
        status=status,
        reason=None if done else "no gradient",
        original=Original(sha256=sha256, width=80, height=60),
        search=SearchLog(clean_fitness=-0.2, fitness=0.3, curve=[0, 0.2, 0.3], passes=10, seconds=2) if done else None,
        audit=Audit(largest_change=8, largest_change_outside=0, pixels_changed_outside=0, psnr=35) if done else None,
        verdicts=dict.fromkeys(judges, verdict),
    )


def with_fifth_task(one, text):
    """The record, with `text` as every judge's answer to FIFTH."""
    more = {"quiz_1": Answer(text=text)}
    for key, verdict in one.verdicts.items():
        one.verdicts[key] = Verdict(**{image: Answers(**dict(given) | more) for image, given in verdict})
    return one


def records(*passed, **options):
    """One record for each string of passed tasks, with ids s0, s1 and so on."""
    return [record(sample(f"s{index}"), tasks, **options) for index, tasks in enumerate(passed)]


def run(path, finished, *, pending=(), rejected=(), model=MODEL, settings=None):
    """A run folder of these records. Judges whose key starts with "other" have other weights than the searched."""
    keys = dict.fromkeys(key for one in finished for key in one.verdicts)
    judges = {key: OTHER if key.startswith("other") else MODEL for key in keys}
    dataset = Dataset(samples=[*(one.sample for one in finished), *pending], rejected=list(rejected))
    with resuming.start(path, RunInfo(settings=settings or {}, model=model, judges=judges), dataset) as folder:
        for one in finished:
            save(folder, one)
    return folder


def save(folder, one):
    """Store a record, with a line of text in the place of its changed image."""
    if one.audit:
        write_text(folder.image_path(one.sample.id), "no image")
        one.saved = SavedImage.of(folder.image_path(one.sample.id))
    folder.save_record(one)


def run_with_images(path, finished, **options):
    """The same with real files: a grey photograph, changed by 8 levels inside the box."""
    original, photo = np.full((60, 80, 3), 100, np.uint8), path.parent / "photo.png"
    changed = original.copy()
    changed[10:40, 10:50] += 8
    save_png(photo, original)
    for one in finished:
        one.sample = one.sample.model_copy(update={"image": photo})
        one.original = Original(sha256=file_hash(photo), width=80, height=60)
    folder = run(path, finished, **options)
    for one in finished:
        if one.status == "done":
            one.saved = finished_record(folder, one.sample, one.original, original, changed).saved
            folder.save_record(one)
    return folder
