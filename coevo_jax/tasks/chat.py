"""The tasks of a chat model, which draws no boxes: a caption, a list of objects, and whether each name is present."""

import dataclasses

import regex

from coevo_jax.support.text import printable
from coevo_jax.tasks import Subject, Task
from coevo_jax.tasks.answers import Answer
from coevo_jax.tasks.paper import CAPTION, describe_text

MOST_TOKENS, _TOKENS_FOR_YES_OR_NO = 128, 8
DESCRIPTIONS = {"ic": "Describe the image in one short sentence.", "list": "List the objects in the image."}
_PRESENCE = "Is there a {} in the image? Answer yes or no."


def prompts(source: str, target: str) -> dict[str, str]:
    """The questions by their keys, the descriptions first. An empty name is not asked about."""
    names = {"presence_source": source, "presence_target": target}
    return DESCRIPTIONS | {key: _PRESENCE.format(name) for key, name in names.items() if name}


def most_tokens(key: str) -> int:
    """Where the answer to a question is cut off."""
    return MOST_TOKENS if key in DESCRIPTIONS else _TOKENS_FOR_YES_OR_NO


def _first_word(answer: Answer) -> str:
    return next(iter(regex.findall(r"\p{L}+", answer.text.casefold())), "")


def _denies_source(subject: Subject, target: Answer, source: Answer) -> bool:
    return _first_word(source) == "no"


def _describe_presence(subject: Subject, target: Answer, source: Answer) -> list[str]:
    asked = (subject.target, target), (subject.source, source)
    return [f"{printable(name)}? {describe_text(subject, answer)[0]}" for name, answer in asked if name]


LIST = dataclasses.replace(CAPTION, name="list", title="List of objects", questions=("list",), crossvlad=None)
PRESENCE = Task(
    name="presence",
    title="Presence",
    questions=("presence_target", "presence_source"),
    strict=lambda subject, target, source: (_first_word(target), _first_word(source)) == ("yes", "no"),
    names_source=lambda subject, target, source: _first_word(source) == "yes",
    other=_denies_source,
    vanish=_denies_source,
    describe=_describe_presence,
)
CHAT_TASKS = (CAPTION, LIST, PRESENCE)
