"""Whether a text names an object: whole words, with plurals and synonyms."""

import functools
import unicodedata
from collections.abc import Iterable, Iterator

import regex

from coevo_jax.scoring.vocabulary import ALSO_CALLED, COCO_NAMES, IRREGULAR_PLURALS, OTHER_THINGS, SYNONYMS

__all__ = ["COCO_NAMES", "mentions"]

Phrase = tuple[str, ...]

# Scripts written without spaces are matched character by character. Punctuation is a word of its own, so that no
# phrase reaches across a comma; hyphens and underscores only separate.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(rf"[^\W_{_UNSPACED}]+|[^\s_\p{{Pd}}]")


@functools.lru_cache(maxsize=1 << 16)
def mentions(text: str, name: str, other: str = "") -> bool:
    """Whether `text` speaks of `name`, other than inside a longer phrase for something else ("hot dog" for "dog").

    `other` is the name that this one must be told from, a sample's source for its target and the reverse. Its words
    never count for `name`: "red panda" is no "panda", and "kitten" no "cat", where those are the pair.
    """
    words = _words(text)
    wanted, rivals = _meanings(name, other)
    found = list(_spans(words, wanted))
    if not found:
        return False
    inside_longer = {
        (start, end)
        for left, right in _spans(words, rivals)
        for start in range(left, right)
        for end in range(start + 1, right + 1)
    }
    return not inside_longer.issuperset(found)


def _words(text: str) -> Phrase:
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def _plurals(word: str) -> Iterator[str]:
    if word in IRREGULAR_PLURALS:
        yield IRREGULAR_PLURALS[word]
    if word.endswith(("s", "x", "z", "ch", "sh", "o")):
        yield word + "es"
    if regex.search("[^aeiou]y$", word):
        yield word[:-1] + "ies"
    yield regex.sub("(?<=[aelor])f$|(?<=i)fe$", "ves", word)
    yield regex.sub("man$", "men", word)
    yield word + "s"


def _forms(names: Iterable[str]) -> frozenset[Phrase]:
    """The names in the singular and the plural."""
    phrases = [phrase for name in names if (phrase := _words(name))]
    return frozenset((*phrase[:-1], last) for phrase in phrases for last in (phrase[-1], *_plurals(phrase[-1])))


@functools.cache
def _known() -> dict[Phrase, frozenset[Phrase]]:
    """For each form of a known name, all phrases that count for it."""
    known: dict[Phrase, frozenset[Phrase]] = {}
    for group in (*((name,) for name in COCO_NAMES), *SYNONYMS):
        meanings = _forms((*group, *ALSO_CALLED.get(group[0], ())))
        known |= dict.fromkeys(_forms(group), meanings)
    return known


@functools.cache
def _compounds() -> frozenset[Phrase]:
    return frozenset(phrase for phrase in _forms(OTHER_THINGS).union(*_known().values()) if len(phrase) > 1)


@functools.lru_cache(maxsize=1024)
def _meanings(name: str, other: str) -> tuple[frozenset[Phrase], frozenset[Phrase]]:
    """The phrases that count for `name`, and those for other things that may contain one of them."""
    words, others = _words(name), _forms([other])
    if not words:
        return frozenset(), frozenset()
    known = _known().get(words, frozenset())
    wanted = ((known | _forms([name])) - others) | {words}
    # The compounds are only known to differ from known names: a "bicycle wheel" is no bicycle, but it is a wheel.
    rivals = (others | _compounds() if known else others) - wanted
    its_words = {word for phrase in wanted for word in phrase}
    return wanted, frozenset(phrase for phrase in rivals if not its_words.isdisjoint(phrase))


def _spans(words: Phrase, phrases: frozenset[Phrase]) -> Iterator[tuple[int, int]]:
    for length in {len(phrase) for phrase in phrases}:
        for start in range(len(words) - length + 1):
            if words[start : start + length] in phrases:
                yield start, start + length
