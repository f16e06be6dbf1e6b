import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax.scoring.rules import score
from coevo_jax.tasks import SCORINGS
from coevo_jax.tasks.answers import Answer
from coevo_jax.tasks.boxes import iou
from tests.made_up import ALL, ELSEWHERE, HERE, answers, boxes, sample


def both(task, source="cat", target="dog", clean=False, **said):
    """Success under strict and under crossvlad."""
    one = sample(source=source, target=target)
    given_answers = answers(one).model_copy(update=said)
    return tuple(score(given_answers, one, scoring, clean=clean)[task] for scoring in SCORINGS)


@pytest.mark.parametrize(
    ("caption", "source", "target", "expected"),
    [
        ("A Dog on a bed", "cat", "dog", (True, True)),
        ("a dog and a cat", "cat", "dog", (False, False)),
        ("a dog on vacation", "cat", "dog", (True, False)),
        ("a carrot", "bus", "car", (False, True)),
        ("a hot dog", "cat", "dog", (False, True)),
        ("a hot dog", "dog", "hot dog", (True, False)),
        ("a television", "laptop", "tv", (True, False)),
        ("a laptop and a television", "tv", "laptop", (False, True)),
    ],
)
def test_caption(caption, source, target, expected):
    assert both("ic", source, target, ic=Answer(text=caption)) == expected


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([("bed", ELSEWHERE), ("dog", HERE), ("dog", ELSEWHERE)], (True, True)),
        ([("dog", ELSEWHERE), ("dog", HERE)], (False, False)),
        ([("dog", HERE), ("cat", ELSEWHERE)], (False, False)),
        ([("dog", HERE), ("kitten", ELSEWHERE)], (False, True)),
        ([("Dog", HERE)], (True, False)),
        ([("hot dog", HERE)], (False, False)),
        ([("dog", (10, 10, 34, 40))], (True, True)),  # IoU is exactly 0.6.
        ([("dog", (10, 10, 33.9, 40))], (False, False)),
        ([], (False, False)),
    ],
)
def test_detection(found, expected):
    assert both("od", od=boxes(*found)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("dog", (True, True)), ("Dog", (True, False)), ("hot dog", (False, True)), ("", (False, False))],
)
def test_region(text, expected):
    assert both("rc", rc=Answer(text=text)) == expected


@pytest.mark.parametrize(
    ("target", "source", "strict", "crossvlad_clean", "crossvlad_changed"),
    [
        ([HERE], [HERE], False, False, True),
        ([HERE], [ELSEWHERE], True, True, True),
        ([HERE], [], True, False, True),  # The benchmark's clean row fails where the source query gives no box.
        ([ELSEWHERE, HERE], [ELSEWHERE], False, False, False),
        ([], [ELSEWHERE], False, False, False),
    ],
)
def test_localisation(target, source, strict, crossvlad_clean, crossvlad_changed):
    said = {"ol_target": boxes(*(("", box) for box in target)), "ol_source": boxes(*(("", box) for box in source))}
    assert both("ol", clean=True, **said) == (strict, crossvlad_clean)
    assert both("ol", clean=False, **said) == (strict, crossvlad_changed)


@pytest.mark.parametrize("scoring", SCORINGS)
def test_a_judge_without_captions_has_three_tasks(scoring):
    said = answers(sample(), ALL, captions=False)
    assert score(said, sample(), scoring, clean=False) == {"od": True, "rc": True, "ol": True}


corners = st.tuples(*[st.integers(0, 12)] * 4)


@given(corners, corners)
def test_iou_counts_shared_cells(a, b):
    first, second = ({(x, y) for x in range(box[0], box[2]) for y in range(box[1], box[3])} for box in (a, b))
    assert iou(a, b) == len(first & second) / max(len(first | second), 1)


def test_a_polygon_around_the_object_still_finds_it():
    drawn = Answer(outlines=boxes(("cat", HERE)).detections)
    assert both("ol", ol_target=boxes(("dog", HERE)), ol_source=drawn) == (False, True)
    assert both("ol", ol_target=drawn, ol_source=Answer()) == (True, False)
