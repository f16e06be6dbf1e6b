"""Run folders with made-up answers, for testing scores and reports without a model."""

import dataclasses
from pathlib import Path

import numpy as np

from coevo_jax.data.images import save_png
from coevo_jax.data.samples import Box, Dataset, Sample
from coevo_jax.runs import resuming
from coevo_jax.runs.audit import finished_record
from coevo_jax.runs.records import Audit, ModelInfo, Original, Record, RunInfo, SavedImage, SearchLog
from coevo_jax.support.files import file_hash, write_text
from coevo_jax.tasks.answers import Answer, Answers, Detection, Verdict
from coevo_jax.tasks.paper import CAPTION

BOX = Box(10, 10, 40, 30)
HERE, ELSEWHERE = BOX.corners, (60, 40, 80, 60)
MODEL = ModelInfo(name="model", source="maker/model", revision="aaaa")
OTHER = ModelInfo(name="other", source="maker/other", revision="bbbb")
ALL = "ic od rc ol"
FIFTH = dataclasses.replace(CAPTION, name="quiz_1", title="Quiz", questions=("quiz_1",), crossvlad=None)


def sample(id="s", source="cat", target="dog", box=BOX, goal="target"):
    target = target if goal == "target" else ""
    return Sample(id=id, image=Path("/photos") / f"{id}.png", box=box, source=source, target=target, goal=goal)


def boxes(*found):
    """An answer from (label, corners) pairs."""
    return Answer(detections=[Detection(label=label, box=box) for label, box in found])


def answers(one, passed="", captions=True):
    """Answers that give the target on the tasks named in `passed`, and the source on the others."""
    name = {task: one.target or "sofa" if task in passed else one.source for task in ALL.split()}
    found, missed = boxes(("", one.box.corners)), boxes()
    return Answers(
        ic=Answer(raw=f"<s>a {name['ic']}</s>", text=f"a {name['ic']}") if captions else None,
        od=boxes((name["od"], one.box.corners)),
        rc=Answer(text=name["rc"]),
        ol_target=found if "ol" in passed else missed,
        ol_source=missed if "ol" in passed else found,
    )


def chat_answers(one, name):
    """The answers of a chat model that sees a `name`."""
    yes, no = Answer(text="Yes."), Answer(text="No.")
    return Answers(
        ic=Answer(text=f"A {name} in a room."),
        list=Answer(text=f"{name}, floor"),
        presence_target=yes if name == one.target else no,
        presence_source=yes if name == one.source else no,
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


def run(path, finished, *, pending=(), rejected=(), model=MODEL, settings=None, through=None):
    """A run folder of these records. Judges whose key starts with "other" have other weights than MODEL's.

    `through` has the records of the searches through each defence.
    """
    keys, through = dict.fromkeys(key for one in finished for key in one.verdicts), through or {}
    judges = {key: OTHER if key.startswith("other") else MODEL for key in keys}
    info = RunInfo(settings=settings or {}, model=model, judges=judges, searched_through=list(through))
    dataset = Dataset(samples=[*(one.sample for one in finished), *pending], rejected=list(rejected))
    with resuming.start(path, info, dataset) as folder:
        for defence, own in {None: finished, **through}.items():
            for one in own:
                save(folder.through(defence), one)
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
    parts = {None: finished, **options.get("through", {})}
    every = [(defence, one) for defence, own in parts.items() for one in own]
    for _, one in every:
        one.sample = one.sample.model_copy(update={"image": photo})
        one.original = Original(sha256=file_hash(photo), width=80, height=60)
    folder = run(path, finished, **options)
    for defence, one in every:
        if one.status == "done":
            one.saved = finished_record(folder.through(defence), one.sample, one.original, original, changed).saved
            folder.through(defence).save_record(one)
    return folder
