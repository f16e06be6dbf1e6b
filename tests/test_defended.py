"""Searching through a defence, on the tiny OWL-ViT."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import coevo_jax
from coevo_jax import defences, methods
from coevo_jax.data.images import load_image, resize
from coevo_jax.engine.problem import make_problem
from coevo_jax.engine.protocols import Crossvlad, Pixels, apply_change
from coevo_jax.engine.stand_ins import STAND_INS
from coevo_jax.errors import InputError
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.rules import score
from coevo_jax.support.parent import Child
from tests import commands
from tests.searches import PHOTO, change_of, even_grid, outside, sample

OWN = "tests.own_defences"
SAMPLE = sample((5, 4, 42, 36), target="parking meter")


@pytest.mark.parametrize(
    ("defence", "protocol"),
    [
        ("rescale:0.5+jpeg:75", Pixels(8 / 255, ())),
        (f"blur:1.5+{OWN}:mirror+{OWN}:darker+{OWN}:coarse", Crossvlad(0.1, (0.2, 0.2, 0.3))),
    ],
)
def test_the_search_sees_what_the_judge_will(executor, defence, protocol):
    one = executor(method="joint")
    frame = protocol.frame(PHOTO, sample((47, 19, 40, 33)).box, 64, even_grid(8))
    problem = make_problem(frame, frame.edges, protocol, one.model, one.method, defence)
    bounds = problem.bounds()
    delta = np.asarray(bounds.project(np.random.default_rng(0).normal(0, 0.02, bounds.radius.shape).astype(np.float32)))
    judged = resize(defences.apply(defence, apply_change(protocol, frame.image, frame.edges, delta)), 64, 64)
    difference = change_of(np.rint(jax.jit(problem.preprocessor.__call__)(delta, jax.random.key(0)) * 255), judged)
    assert difference.max() <= 1 and difference.mean() < 0.005


@pytest.mark.parametrize("defence", ["jpeg:75", "jpeg:30", "blur:1.5", "rescale:0.5"])
def test_a_stand_in_is_nearer_its_defence_than_the_identity_is(defence):
    noisy = (PHOTO + np.random.default_rng(0).integers(-8, 9, PHOTO.shape)).clip(0, 255).astype(np.uint8)
    (stage,), canvas = defences.stages(defence), np.pad(noisy, ((0, 4), (0, 6), (0, 0)), "edge").astype(np.float32)
    stand_in = STAND_INS[stage.name](stage.value, (60, 90), (64, 96))
    sharp = dataclasses.replace(stand_in, noise=0.0) if stage.name == "jpeg" else stand_in
    smooth = jax.jit(sharp.__call__)(canvas)[:60, :90]
    real = defences.apply(defence, noisy).astype(float)
    assert np.abs(smooth - real).mean() < 0.4 * np.abs(noisy - real).mean()


def test_a_random_defence_spends_its_passes_on_all_draws(executor):
    one = executor(method="joint", passes=48, defence=f"{OWN}:noisy")
    changed, log = one.search(SAMPLE, PHOTO)
    assert (one.steps, log.passes) == (6, 3 * (2 * 6 + 1 + 1)) and log.attempts[0].passes == log.passes
    assert log.margin > log.fitness > log.clean_fitness + 1
    assert not outside(change_of(changed, PHOTO), SAMPLE.box).any()


@pytest.mark.parametrize("name", ["noisy", "shaken"])
def test_a_seed_fixes_a_draw(name):
    first, again, other = (defences.apply(f"{OWN}:{name}", PHOTO, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_square_exposes_a_defence_that_only_masks_the_gradient(executor):
    masked = {"defence": f"{OWN}:masking", "goal": "other", "epsilon": "64/255", "passes": 400}
    untargeted = SAMPLE.model_copy(update={"source": "parking meter", "target": "", "goal": "other"})
    _, by_gradient = executor(method="joint", **masked | {"passes": 20}).search(untargeted, PHOTO)
    _, by_queries = executor(method="square", **masked).search(untargeted, PHOTO)
    assert by_gradient.fitness < 0 and not by_gradient.responded
    assert by_queries.fitness > 0 and by_queries.passes == len(by_queries.curve) + 3


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("floats", r"must give a NumPy array of uint8\[60, 90, 3\].*not float64.*in_jax"),
        ("cropped", r"not uint8\[59, 90, 3\]"),
        ("broken", r"AttributeError.*own_defences.py, line"),
        ("absent", "has no attribute 'absent'"),
    ],
)
def test_a_faulty_defence_is_named_before_any_search(tmp_path, name, words):
    photograph = commands.photograph(tmp_path / "a.png")
    with pytest.raises(InputError, match=f"--defence {OWN}:{name}: .*{words}"):
        coevo_jax.attack(photograph, SAMPLE.box, "cat", "dog", out=tmp_path / "run", defences=f"{OWN}:{name}")
    assert not (tmp_path / "run").exists()


def test_too_few_passes_for_the_draws_are_refused(tmp_path):
    photograph = commands.photograph(tmp_path / "a.png")
    with pytest.raises(InputError, match="among 3 draws"):
        coevo_jax.attack(
            photograph,
            SAMPLE.box,
            "cat",
            "dog",
            out=tmp_path / "run",
            defences=f"{OWN}:noisy",
            method="joint",
            passes=9,
        )


def test_local_passes_never_go_through_a_defence():
    settings = methods.through(coevo_jax.Settings(recompute="box").checked(), "blur:1")
    assert methods.build(settings).recompute(settings) == "all"


def test_an_edit_of_a_defence_reaches_no_process_that_is_using_it(tmp_path, monkeypatch):
    code = "from coevo_jax import defences\nimport numpy as np\nclass Use:\n    def level(self):\n"
    code += "        return int(defences.apply('edited:flat', np.zeros((1, 1, 3), np.uint8)).max())\n"
    (tmp_path / "user.py").write_text(code)
    (tmp_path / "edited.py").write_text("def flat(pixels):\n    return pixels + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with Child("user:Use", {}, title="a user of the defence") as child:
        assert child.call("level") == 1
        (tmp_path / "edited.py").write_text("def flat(pixels):\n    return pixels + 22\n")
        assert child.call("level") == 1


@pytest.mark.slow
@pytest.mark.ci
def test_a_run_gives_each_defence_its_own_image(tmp_path, tiny_owlvit, monkeypatch):
    (tmp_path / "mine.py").write_text("def coarse(pixels):\n    return pixels // 2 * 2\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    defence, given = "jpeg:75+mine:coarse", {"model": tiny_owlvit, "method": "joint", "passes": 135, "quiet": True}
    one = commands.photograph(tmp_path / "a.png"), SAMPLE.box, "cat", SAMPLE.target
    run = coevo_jax.attack(*one, out="run", defences=defence, **given)
    key, through = f"{tiny_owlvit.name}+{defence}", RunFolder("run").through(defence)
    (record,), path = through.records(), tmp_path / "run/defended/jpeg-75+mine-coarse/a.png"
    assert not outside(change_of(load_image(path), load_image(one[0])), SAMPLE.box).any()
    assert record.audit.largest_change == change_of(load_image(path), load_image(one[0])).max() <= 32
    assert all(score(record.verdicts[key].changed, record.sample, "strict", clean=False).values())
    assert not all(score(run.record.verdicts[key].changed, record.sample, "strict", clean=False).values())
    assert json.loads((tmp_path / "run/run.json").read_text())["searched_through"] == [defence]

    made = path.stat().st_mtime_ns
    coevo_jax.attack(*one, out="run", defences=defence, **given)
    assert path.stat().st_mtime_ns == made
    (tmp_path / "mine.py").write_text("def coarse(pixels):\n    return pixels\n")
    with pytest.raises(InputError, match="has changed since"):
        coevo_jax.evaluate_run("run", defences=defence, quiet=True)
