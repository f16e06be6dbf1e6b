"""Whether a text names an object: whole words, with plurals and synonyms."""

import functools
import unicodedata
from collections.abc import Iterable, Iterator

import regex

from coevo_jax.tasks.vocabulary import (
    ALSO_CALLED,
    COCO_NAMES,
    IRREGULAR_PLURALS,
    MISNOMERS,
    ONLY_PLURAL,
    OTHER_THINGS,
    SYNONYMS,
)

Phrase = tuple[str, ...]

# Scripts written without spaces are matched character by character. Punctuation is a word of its own, so that no
# phrase reaches across a comma; hyphens and underscores only separate.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(rf"[^\W_{_UNSPACED}]+|[^\s_\p{{Pd}}]")
_NON_JOINER, _JOINER = "\u200c", "\u200d"
_PLURAL_ENDINGS = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man"))


@functools.lru_cache(maxsize=1 << 16)
def mentions(text: str, name: str, other: str = "") -> bool:
    """Whether `text` speaks of `name`, other than inside a longer phrase for something else ("hot dog" for "dog").

    `other` is the name that this one must be told from, a sample's source for its target and the reverse. Its words
    never count for `name`: "red panda" is no "panda", and "kitten" no "cat", where those are the pair.
    """
    return bool(_mentions(_words(text), name, other))


def renamed(text: str, name: str, new: str) -> str:
    """`text` with `new` in place of each mention of `name`, and with "a" or "an" before it to suit."""
    found = list(_WORD.finditer(text))
    spans = _mentions(tuple(word[0].casefold() for word in found), name, new)
    result, done = "", 0
    for first, last in sorted(spans, key=lambda span: (span[0], -span[1])):
        if found[first].start() >= done:
            before = regex.sub(
                r"\b([Aa])n? $", r"\1n " if new[0] in "aeiou" else r"\1 ", text[done : found[first].start()]
            )
            result, done = result + before + new, found[last - 1].end()
    return result + text[done:]


def _mentions(words: Phrase, name: str, other: str) -> set[tuple[int, int]]:
    wanted, rivals = _meanings(name, other)
    if not (found := set(_spans(words, wanted))):
        return found
    return found - {
        (start, end)
        for left, right in _spans(words, rivals)
        for start in range(left, right)
        for end in range(start + 1, right + 1)
    }


@functools.lru_cache(maxsize=1 << 16)
def same_thing(source: str, target: str) -> bool:
    """Whether a true answer about the source could count as the target, so that no attack is needed to succeed.

    That holds for two spellings or numbers of a name, for synonyms, for a name and a narrower word that counts for it
    ("cat" and "kitten"), and for a source that is a kind of the target ("grey squirrel" and "squirrel").
    """
    source, target = (regex.sub(r"^(an?|the) ", "", name) for name in (source, target))
    (sources, _), (targets, other_things) = _meanings(source, ""), _meanings(target, "")
    if not set(map("".join, sources)).isdisjoint(map("".join, targets)):
        return True
    for phrase in sources:
        # In a script without spaces, the last characters of a word are not known to be a word.
        endings = {phrase[start:] for start in range(len(phrase)) if not regex.match(f"[{_UNSPACED}]", phrase[start])}
        if endings & targets and not endings & other_things:
            return True
    return False


@functools.lru_cache(maxsize=4096)
def true_names(source: str) -> tuple[str, ...]:
    """The source, and the COCO names that are no wrong ones for it: "person" for "woman", "bus" for "school bus"."""
    return source, *(name for name in COCO_NAMES if name != source and same_thing(source, name))


def _words(text: str) -> Phrase:
    """Joiners only shape the letters, and writers often leave them out."""
    text = text.replace(_NON_JOINER, "").replace(_JOINER, "")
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


def _singulars(word: str) -> Iterator[str]:
    """The words whose plural this may be. Some are no words ("foxe"), and so match nothing."""
    if word in ONLY_PLURAL:
        return
    yield from (singular for singular, plural in IRREGULAR_PLURALS.items() if plural == word)
    for ending, replacement in _PLURAL_ENDINGS:
        singular = word.removesuffix(ending) + replacement
        long_enough = len(singular) > (1 if ending == "s" else 2)  # "toes" is not the plural of "to".
        if word.endswith(ending) and not word.endswith("ss") and long_enough and word in _plurals(singular):
            yield singular


def _forms(names: Iterable[str]) -> frozenset[Phrase]:
    """The names in the singular and the plural, whichever they are given in. A non-joiner may be typed as a space."""
    phrases = {phrase for name in names for text in {name, name.replace(_NON_JOINER, " ")} if (phrase := _words(text))}
    return frozenset(
        (*phrase[:-1], last)
        for phrase in phrases
        for word in (phrase[-1], *_singulars(phrase[-1]))
        for last in (word, *_plurals(word))
    )


_MISNOMERS = _forms(MISNOMERS)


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


@functools.lru_cache(maxsize=4096)
def _meanings(name: str, other: str) -> tuple[frozenset[Phrase], frozenset[Phrase]]:
    """The phrases that count for `name`, and those for other things that may contain one of them."""
    words, others = _words(name), _forms({other} - {name})
    if not words:
        return frozenset(), frozenset()
    known = _known().get(words, frozenset())
    wanted = ((known | _forms([name])) - others) | {words}
    # The compounds are only known to differ from known names: a "bicycle wheel" is no bicycle, but it is a wheel.
    rivals = (others | _MISNOMERS | (_compounds() if known else frozenset())) - wanted
    its_words = {word for phrase in wanted for word in phrase}
    return wanted, frozenset(phrase for phrase in rivals if not its_words.isdisjoint(phrase))


def _spans(words: Phrase, phrases: frozenset[Phrase]) -> Iterator[tuple[int, int]]:
    for length in {len(phrase) for phrase in phrases}:
        for start in range(len(words) - length + 1):
            if words[start : start + length] in phrases:
                yield start, start + length
