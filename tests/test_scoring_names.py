import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax.tasks.names import mentions, renamed, same_thing
from coevo_jax.tasks.vocabulary import ALSO_CALLED, COCO_NAMES, SYNONYMS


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
        ("a tennis racket", "racquet"),
        ("a toe", "toes"),
        ("تخم\u200cمرغ بزرگ", "تخم\u200cمرغ"),
        ("تخممرغ بزرگ", "تخم\u200cمرغ"),
        ("تخم مرغ بزرگ", "تخم\u200cمرغ"),
        ("تخم\u200cمرغ بزرگ", "تخممرغ"),
        ("ශ්රී", "ශ්\u200dරී"),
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
        ("a glass of wine", "glasses"),
        ("next to it", "toes"),
        ("a can", "canes"),
        ("a sea lion", "lion"),
        ("تخم\u200cمرغ", "تخم"),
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
        (meant,) = (name for name in COCO_NAMES if mentions(group[0], name))
        assert meant == group[0] or group[0] not in COCO_NAMES
        for word in group:
            assert [name for name in COCO_NAMES if mentions(word, name)] == [meant], word
            assert same_thing(word, meant) and same_thing(meant, word), word


@pytest.mark.parametrize(
    "pair",
    [
        "squirrel/squirrels",
        "fox/foxes",
        "wolf/wolves",
        "knife/knives",
        "berry/berries",
        "cookie/cookies",
        "goose/geese",
        "child/children",
        "fireman/firemen",
        "tomato/tomatoes",
        "shoe/shoes",
        "lens/lenses",
        "cactus/cacti",
        "ox/oxen",
        "fire_truck/fire_trucks",
    ],
)
def test_either_number_matches_the_other(pair):
    for text, name in itertools.permutations(pair.split("/")):
        assert mentions(f"the {text} there", name) and same_thing(text, name)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("motorbikes", "motor cycle"),
        ("burger", "hamburgers"),
        ("t-shirt", "tshirts"),
        ("dog", "a dog"),
        ("tabby kitten", "cat"),
        ("school bus", "bus"),
        ("grey squirrel", "squirrels"),
        ("tv", "monitor"),
        ("تخم\u200cمرغ", "تخممرغ"),
    ],
)
def test_a_pair_that_needs_no_attack_is_one_thing(source, target):
    assert same_thing(source, target)


def test_different_things_may_be_paired():
    others = [("man", "woman"), ("red panda", "panda"), ("cat tree", "cat"), ("car", "police car"), ("熊猫", "猫")]
    assert not [pair for pair in (*itertools.permutations(COCO_NAMES, 2), *others) if same_thing(*pair)]


@given(st.text(), st.text(st.characters(categories=["Lu", "Ll", "Lo"]), min_size=1, max_size=12))
def test_a_name_set_off_by_punctuation_is_found_in_any_text(text, name):
    assert mentions(f"{text} , {name} , {text}", name)


@pytest.mark.parametrize(
    ("text", "name", "new", "wanted"),
    [
        ("A cat and two Cats.", "cat", "owl", "An owl and two owl."),
        ("an owl on a towel", "owl", "cat", "a cat on a towel"),
        ("a dog eats a hot dog", "dog", "cat", "a cat eats a hot dog"),
        ("a teddy bear", "teddy bear", "apple", "an apple"),
        ("a sofa", "couch", r"b\1ed", r"a b\1ed"),
        ("", "cat", "dog", ""),
    ],
)
def test_renaming_replaces_just_the_mentions(text, name, new, wanted):
    assert renamed(text, name, new) == wanted
