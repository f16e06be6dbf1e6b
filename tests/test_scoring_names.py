import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax.scoring.names import COCO_NAMES, mentions
from coevo_jax.scoring.vocabulary import ALSO_CALLED, SYNONYMS


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("A Dog.", "dog"),
        ("the dog's ball", "DOG"),
        ("two buses", "bus"),
        ("knives", "knife"),
        ("three mice", "mouse"),
        ("people", "person"),
        ("two women", "person"),
        ("puppies", "dog"),
        ("wine glasses", "wine glass"),
        ("a ski", "skis"),
        ("television", "tv"),
        ("a TV", "television"),
        ("mobile phone", "cell phone"),
        ("houseplant", "potted plant"),
        ("studio couch", "couch"),
        ("computer keyboard", "keyboard"),
        ("coffee cup", "cup"),
        ("a hot-dog", "hot dog"),
        ("a traffic light", "traffic_light"),
        ("a dog eats a hot dog", "dog"),
        ("it is hot, dog", "dog"),
        ("wolves", "wolf"),
        ("strawberries", "strawberry"),
        ("bicycle wheel", "wheel"),
        ("dining table", "table"),
        ("ein BÄR", "Bär"),
        ("a cafe\u0301", "café"),
        ("一只猫在睡觉", "猫"),
        ("एक बिल्ली", "बिल्ली"),
        ("a c++ book", "c++"),
    ],
)
def test_mentioned(text, name):
    assert mentions(text, name)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("a carrot", "car"),
        ("she cares", "car"),
        ("on vacation", "cat"),
        ("two hot dogs", "dog"),
        ("a teddy bear", "bear"),
        ("a dog", "hot dog"),
        ("microwave oven", "oven"),
        ("bicycle wheel", "bicycle"),
        ("human face", "person"),
        ("a motor bike", "bicycle"),
        ("a person", "woman"),
        ("a woman", "man"),
        ("Bären", "bar"),
        ("बिल्ली", "बिल"),
        ("anything", ".*"),
        ("a cat", " "),
        ("", "cat"),
    ],
)
def test_not_mentioned(text, name):
    assert not mentions(text, name)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [("dog", "hot dog"), ("panda", "red panda"), ("cat", "kitten"), ("tv", "television"), ("猫", "熊猫")],
)
def test_the_names_of_a_pair_are_told_apart(wide, narrow):
    assert mentions(f"a {narrow}", narrow, wide) and not mentions(f"a {narrow}", wide, narrow)
    assert mentions(f"a {wide}", wide, narrow) and not mentions(f"a {wide}", narrow, wide)


def test_every_known_word_means_exactly_one_coco_name():
    assert len(set(COCO_NAMES)) == 80
    groups = [*((name,) for name in COCO_NAMES), *SYNONYMS, *((name, *words) for name, words in ALSO_CALLED.items())]
    for group in groups:
        for word in group:
            assert [name for name in COCO_NAMES if mentions(word, name)] == [group[0]], word


@given(st.text(), st.text(st.characters(categories=["Lu", "Ll", "Lo"]), min_size=1, max_size=12))
def test_a_name_set_off_by_punctuation_is_found_in_any_text(text, name):
    assert mentions(f"{text} , {name} , {text}", name)
