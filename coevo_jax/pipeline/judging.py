"""Finding the judges that a command names, and adding their missing answers to a run folder."""

import contextlib
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from coevo_jax import reports
from coevo_jax.data.images import image_size
from coevo_jax.data.samples import Sample
from coevo_jax.defences import check, code_digest
from coevo_jax.errors import ChildError, InputError
from coevo_jax.judges.client import Judge, Request, require_ready
from coevo_jax.models import checkpoints, own_judge
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import ModelInfo, Record
from coevo_jax.runs.resuming import verify_images
from coevo_jax.scoring.rules import score
from coevo_jax.scoring.summary import Summary
from coevo_jax.support.files import file_hash, hash_if_readable
from coevo_jax.support.launching import HeadStart
from coevo_jax.support.progress import Meter
from coevo_jax.tasks.answers import Answers, Question, Verdict

OneOrMore = str | Sequence[str]
# Answers about clean images, which the runs of a sweep share: by the judge, the file's hash and the request.
CleanAnswers = dict[tuple[ModelInfo, str | None, str], Answers]
_CRASHES_IN_A_ROW = 3


def check_defences(specs: OneOrMore) -> list[str]:
    """The defences in their canonical spelling."""
    return list(dict.fromkeys(map(check, _listed(specs))))


def register_defences(folder: RunFolder, defences: Sequence[str]) -> None:
    """Store a digest of each defence of the user's own. One name never stands for two versions that have results."""
    for defence in defences:
        if (digest := code_digest(defence)) and digest != folder.info.defence_code.get(defence):
            judged = (key for record in folder.records() for key in record.verdicts)
            if folder.through(defence).has_results() or any(key.endswith(f"+{defence}") for key in judged):
                raise InputError(
                    f"the file of --defence {defence} has changed since {folder.path} got results with it. "
                    "Restore it, give the new version another name, or choose another folder"
                )
            folder.info.defence_code[defence] = digest
            folder.save_info()


def resolve_judges(judges: OneOrMore, revision: str | None, defences: Sequence[str] = ()) -> list[Checkpoint]:
    """The judges' checkpoints; there are none for the name "none"."""
    names = _listed(judges)
    if "none" in map(str.lower, names):
        if len(names) > 1 or revision or defences:
            raise InputError("--judge none judges nothing: it goes with no other judge, --revision or --defence")
        return []
    if revision and len(names) > 1:
        raise InputError("--revision belongs to one model: give one --judge with it")
    return [resolve_judge(name, revision) for name in names]


def resolve_judge(name: str, revision: str | None) -> Checkpoint:
    """One judge's checkpoint. A judge whose own Python is not set up is refused before its weights are fetched."""
    if is_own(name):
        if revision:
            raise InputError(f"--revision is for a model, and {name} is your own code")
        file = own_judge.source_file(name)
        return Checkpoint(name, own_judge.FAMILY, file.parent, name, file_hash(file)[:40])
    return checkpoints.resolve(name, revision, require_ready)


def is_own(name: str) -> bool:
    """Whether a judge's name has the form MODULE:NAME."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name)) and not Path(name).is_dir()


def judge_all(
    folder: RunFolder,
    models: Sequence[Checkpoint],
    defences: Sequence[str],
    *,
    quiet: bool,
    known: CleanAnswers | None = None,
    longest_edge: int | None = None,
    head_start: HeadStart | None = None,
) -> Summary:
    """Add the missing answers, then write the summary and the report. The caller holds the folder's lock.

    `head_start` is the first judge's.
    """
    models = [_with_edge(folder, model, longest_edge) for model in models]
    for model in models:
        identify(folder, model)  # A refusal of the last judge should not come after hours with the first.
    register_defences(folder, defences)
    verify_images(folder)
    for model in models:
        judge_run(folder, model, defences, quiet=quiet, known=known, head_start=head_start)
        head_start = None
    return reports.publish(folder)


def _with_edge(folder: RunFolder, model: Checkpoint, given: int | None) -> Checkpoint:
    """A tiled model keeps the longest edge at which it was searched, or first judged. A new one gets the run's."""
    if not model.family.tiled:
        return model
    searched, runs = folder.info.model, folder.info.settings.get("longest_edge")
    fixed = [known.longest_edge for known in folder.info.judges.values() if known.revision == model.revision]
    fixed += [runs] if searched and searched.revision == model.revision else []
    if fixed and given not in (None, fixed[0]):
        its = f"--longest-edge {fixed[0]}" if fixed[0] else "its checkpoint's longest edge"
        raise InputError(f"in {folder.path}, {model.name} has {its}: leave out --longest-edge {given}")
    return dataclasses.replace(model, longest_edge=fixed[0] if fixed else given or runs)


def judge_run(
    folder: RunFolder,
    checkpoint: Checkpoint,
    defences: Sequence[str] = (),
    *,
    quiet: bool = False,
    known: CleanAnswers | None = None,
    head_start: HeadStart | None = None,
) -> None:
    """Store the model's answers without a defence and under each of `defences`. The caller holds the folder's lock.

    The images that were searched through one of those are judged under it too. A sample that cannot be judged is
    named and left for the next call; the summary counts it as unjudged. Answers that are `known` are not asked for,
    and new ones are added to them.
    """
    info, known = identify(folder, checkpoint), {} if known is None else known
    keys = {info.name: None} | {f"{info.name}+{defence}": defence for defence in map(check, defences)}
    parts = [(folder, keys)]
    parts += [(folder.through(one), {key: one}) for key, one in keys.items() if one in folder.info.searched_through]
    with contextlib.ExitStack() as stack:

        @functools.cache
        def started() -> Judge:
            judge = stack.enter_context(Judge(checkpoint, head_start))
            folder.info.judges |= dict.fromkeys(keys, info)
            folder.save_info()
            return judge

        for part, its_keys in parts:
            _judge_images(part, info.name, started, its_keys, known, quiet=quiet)


def _judge_images(
    folder: RunFolder,
    name: str,
    started: Callable[[], Judge],
    keys: dict[str, str | None],
    known: CleanAnswers,
    *,
    quiet: bool,
) -> None:
    """The judge is started only if an answer is missing."""
    tally, left, answered = _Tally(keys, searched_through=bool(folder.defence)), [], None
    for record in folder.records():
        if record.status in ("unreadable", "skipped"):
            continue
        if keys.keys() <= record.verdicts.keys():
            tally.add(record)
            answered = record if record.sample.image.exists() else answered
        else:
            require_same_original(record)
            left.append(record.sample.id)
    if not left:
        return
    total, crashes = tally.samples + len(left), 0
    with Meter(f"judging with {name}", total, quiet=quiet) as meter:
        judge = started()
        meter.update(tally.samples, f"{tally.samples}/{total}")
        for done, sample_id in enumerate(left, tally.samples + 1):
            record = folder.record(sample_id)
            require_same_original(record)
            try:
                _complete(folder, judge, record, keys, known)
            except (InputError, ChildError) as error:
                crashes += isinstance(error, ChildError)
                if crashes == _CRASHES_IN_A_ROW:
                    if not _still_answers(judge, answered or folder.record(left[-1])):
                        raise type(error)(f"{name} failed on {crashes} samples in a row: {error}") from None
                    crashes = 0
                meter.inform(f"{sample_id} was not judged: {error}")
            else:
                crashes, answered = 0, record
                tally.add(record)
            meter.update(done, f"{done}/{total}{tally}")


def identify(folder: RunFolder, checkpoint: Checkpoint) -> ModelInfo:
    """The judge as this run knows it. One name never stands for two sets of weights.

    A model from elsewhere whose name is taken, such as a second folder called `best`, becomes `best@<revision>`.
    So does a user's own judge whose file has changed.
    """
    judges, searched = folder.info.judges, folder.info.model
    for known in judges.values():
        if known.source == checkpoint.source and known.revision == checkpoint.revision:
            return known
    for known in judges.values() if checkpoint.family is not own_judge.FAMILY else ():
        if known.source == checkpoint.source and (not searched or searched.revision != checkpoint.revision):
            raise InputError(
                f"{folder.path} has answers from revision {known.revision} of {known.source}, "
                f"not {checkpoint.revision}. Use those weights (--revision), or give the new ones a folder"
            )
    holder = judges.get(checkpoint.name) or searched
    if holder and holder.name == checkpoint.name and holder.revision != checkpoint.revision:
        return checkpoint.info.model_copy(update={"name": f"{checkpoint.name}@{checkpoint.revision[:8]}"})
    return judges.get(checkpoint.name, checkpoint.info)


def require_same_original(record: Record) -> None:
    """Refuse a photograph that is no longer the one the changed image was made from. A missing one passes."""
    if record.original and hash_if_readable(record.sample.image) not in (None, record.original.sha256):
        raise InputError(
            f"{record.sample.image} has changed since sample {record.sample.id} was made from it: "
            "put the earlier file back, or start a new run"
        )


def _listed(names: OneOrMore) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _still_answers(judge: Judge, control: Record) -> bool:
    """Whether it can judge another sample, such as one that it has judged before. Then the samples are at fault."""
    try:
        return bool(judge.ask(Request(image=control.sample.image, question=_question(control.sample))))
    except InputError, ChildError:
        return False


def _question(sample: Sample) -> Question:
    return sample.question(*image_size(sample.image))


def _complete(
    folder: RunFolder, judge: Judge, record: Record, keys: dict[str, str | None], known: CleanAnswers
) -> None:
    """Add the missing verdicts, storing each as it comes."""
    sample, saved = record.sample, folder.image_path(record.sample.id)
    if not sample.image.exists():
        raise InputError(f"{sample.image} does not exist. If the data set has moved, give it as --dataset")
    if fault := folder.image_fault(record):
        raise InputError(f"{fault}. The command that made the run makes it again")
    # A blur or a JPEG block is so many pixels wide, so both images meet the defence at the changed one's size.
    size = image_size(saved) if record.status == "done" else None
    for key, defence in keys.items():
        if key not in record.verdicts:
            clean = Request(image=sample.image, question=_question(sample), defence=defence, size=size)
            changed = judge.ask(clean.model_copy(update={"image": saved})) if size else None
            asked = folder.info.judges[key], hash_if_readable(sample.image), clean.model_dump_json()
            known[asked] = known.get(asked) or judge.ask(clean)
            record.verdicts[key] = Verdict(clean=known[asked], changed=changed)
            folder.save_record(record)


class _Tally:
    """The strict rates so far: each task's without a defence, then all tasks under each defence."""

    def __init__(self, keys: dict[str, str | None], *, searched_through: bool) -> None:
        self._keys, self._under = keys, "through" if searched_through else "surviving"
        self._successes: Counter[str] = Counter()
        self.samples = 0

    def add(self, record: Record) -> None:
        self.samples += 1  # A failed sample is a failed attack.
        for key, defence in self._keys.items() if record.status == "done" else ():
            if changed := record.verdicts[key].changed:
                tasks = score(changed, record.sample, "strict", clean=False)
                if not defence:
                    self._successes.update({task.upper(): int(success) for task, success in tasks.items()})
                self._successes[f"all tasks {self._under} {defence}" if defence else "all tasks"] += all(tasks.values())

    def __str__(self) -> str:
        rates = ", ".join(f"{name} {count / self.samples:.0%}" for name, count in self._successes.items())
        return rates and f", {'undefended: ' * (len(self._keys) > 1)}{rates}"
