"""Goals other than a target, the L2 norm and a method's own constraint."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coevo_jax
from coevo_jax import Settings, methods
from coevo_jax.data.datasets import read_dataset
from coevo_jax.errors import InputError
from coevo_jax.models.owlvit.judge import read_answers
from coevo_jax.models.owlvit.margins import Queries
from coevo_jax.scoring.rules import score
from coevo_jax.search import pytree
from coevo_jax.tasks.answers import Answer, Answers, Detection
from tests import commands
from tests.searches import PHOTO, change_of, outside, sample
from tests.test_joint import SAMPLES, fitness_of_heads, made_up_heads, scene

HERE, ELSEWHERE = (20, 10, 60, 40), (70, 45, 85, 58)


def boxes(*found, raw=""):
    return Answer(raw=raw, detections=[Detection(label=label, box=box) for label, box in found])


@pytest.mark.parametrize(
    ("answers", "other", "vanish"),
    [
        ({"ic": Answer(text="A dog on a bed.")}, True, True),
        ({"ic": Answer(text="Two kittens and a dog.")}, False, False),
        ({"ic": Answer(text=" . ")}, False, False),
        ({"od": boxes(("dog", HERE))}, True, False),
        ({"od": boxes(("dog", ELSEWHERE))}, False, True),
        ({"od": boxes(("dog", HERE), ("cat", ELSEWHERE))}, False, False),
        ({"od": boxes(("dog", (20, 10, 43, 40)))}, False, False),
        ({"od": boxes(raw="cat<loc_1>")}, False, False),
        ({"rc": Answer(text="dog")}, True, True),
        ({"rc": Answer()}, False, True),
        ({"rc": Answer(text="cats")}, False, False),
        ({"ol_target": boxes(), "ol_source": boxes(("cat", ELSEWHERE))}, True, True),
        ({"ol_target": boxes(), "ol_source": boxes(("cat", HERE))}, False, False),
        ({"presence_target": Answer(text="No."), "presence_source": Answer(text="No.")}, True, True),
        ({"presence_target": Answer(text="Maybe"), "presence_source": Answer(text="Maybe")}, False, False),
    ],
)
def test_the_rules_without_a_target(answers, other, vanish):
    for goal, wanted in ("other", other), ("vanish", vanish):
        for scoring in "strict", "crossvlad":
            assert list(score(Answers(**answers), sample(target="", goal=goal), scoring, clean=False).values()) == [
                wanted
            ]


@pytest.mark.parametrize(("source", "wider"), [("woman", "person"), ("kitten", "cat"), ("school bus", "bus")])
def test_a_wider_name_is_no_wrong_one(source, wider):
    one = sample(source=source, target="", goal="other")
    answers = Answers(ic=Answer(text=f"A {wider}."), od=boxes((wider, HERE)), rc=Answer(text=wider))
    assert not any(score(answers, one, "strict", clean=False).values())
    assert Queries.for_success(scene(one)).sources[scene(one).categories.index(wider)]


def test_a_stand_in_for_the_target_never_holds_the_source():
    one = scene(sample(source="wine", target="", goal="other"))
    nearness = {"wine": 0, "wine glass": 0.1, "bottle": 0.5}
    near = dataclasses.replace(one, text_vector=lambda name: np.array([1.0, nearness.get(name, 9)]))
    assert near.with_wrong_name().sample.target == "bottle"


@pytest.mark.parametrize("goal", ["other", "vanish"])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**20))
def test_margins_that_hold_mean_that_the_rules_pass(goal, seed):
    one, outcomes = sample(target="", goal=goal), []
    queries, its = Queries.for_success(scene(one)), scene(one)
    for number in range(60):
        logits, corners = made_up_heads(seed + number, one)
        answers = read_answers(1 / (1 + np.exp(-logits)), corners * ([90, 60] * 2), its.categories, its.question)
        passes = all(score(answers, one, "strict", clean=False).values())
        outcomes.append((fitness_of_heads(logits, corners, queries) > 0, passes))
    held, passed = np.array(outcomes).T
    assert not (held & ~passed).any()
    assert held.sum() >= 0.7 * passed.sum() > 0


def test_a_data_set_needs_no_targets_for_another_goal(tmp_path):
    commands.photograph(tmp_path / "a.png")
    (tmp_path / "set.csv").write_text("image,x,y,width,height,source\na.png,5,5,40,30,Cat\n")
    (one,) = read_dataset(tmp_path / "set.csv", goal="vanish").samples
    assert (one.source, one.target, one.goal) == ("cat", "", "vanish")
    with pytest.raises(InputError, match="no column target"):
        read_dataset(tmp_path / "set.csv")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"goal": "other"}, "does without a target"),
        ({"norm": "l2", "epsilon": 2}, "steps suit a length"),
        ({"norm": "l2", "epsilon": 2, "method": "square", "passes": 100}, "steps suit a length"),
        ({"norm": "l2", "method": "joint"}, "an --epsilon of its own"),
        ({"norm": "l2", "method": "joint", "epsilon": "nan"}, "an --epsilon of its own"),
        ({"norm": "l2", "method": "joint", "epsilon": 2, "protocol": "crossvlad"}, "needs --protocol pixels"),
        ({"method": "square"}, "give --passes"),
    ],
)
def test_what_cannot_work_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        methods.build(Settings(**given).checked())


def test_the_smallest_l2_budget_is_that_of_the_saved_bytes(executor):
    one = executor(method="joint", norm="l2", epsilon=6, passes=60, smallest_epsilon=True)
    changed, log = one.search(SAMPLES[0], PHOTO)
    assert log.fitness > 0 and not outside(change_of(changed, PHOTO), SAMPLES[0].box).any()
    assert np.linalg.norm(change_of(changed, PHOTO)) == pytest.approx(log.smallest_levels)
    failed = max(attempt.levels for attempt in log.attempts if not attempt.held)
    assert 0 <= log.smallest_levels - failed <= max(0.05 * log.smallest_levels, 6 * 255 / 128)
    assert log.passes <= one.method.cost.most_in_all(one.settings, "all")


@pytree
class Grey:
    radius: np.ndarray

    def project(self, candidates):
        return 0 * candidates + 5 * candidates.mean(axis=-1, keepdims=True)  # It overshoots.


def grey(settings):
    return methods.METHODS["apgd"](settings).replace(constraint=lambda feasible, pixels: Grey(feasible.radius))


def test_a_methods_own_constraint_holds_and_cannot_leave_the_budget(executor):
    middle = PHOTO.clip(20, 235)
    changed, _ = executor(method=f"{__name__}:grey", epsilon="8/255").search(SAMPLES[0], middle)
    change = changed.astype(int) - middle
    assert np.abs(change).max() == 8 and (change == change[..., :1]).all()


def test_a_whole_run_without_a_target(tmp_path, tiny_owlvit):
    photograph, given = commands.photograph(tmp_path / "a.png"), {"method": "apgd", "norm": "l2", "epsilon": 6}
    run = coevo_jax.attack(
        photograph, SAMPLES[0].box, "cat", out=tmp_path / "run", model=tiny_owlvit, goal="other", **given
    )
    rates = run.summary.judges[tiny_owlvit.name].rates["strict"]
    assert (rates["clean"]["all_tasks"].value, rates["changed"]["all_tasks"].value) == (0, 1)
    assert (
        run.record.audit.l2 == pytest.approx(np.linalg.norm(change_of(run.image, PHOTO)) / 255)
        and run.record.audit.l2 <= 6
    )
