"""Users' and models' text, made fit to print."""

import regex

_UNPRINTABLE = regex.compile(r"[\p{Cc}\p{Cs}\p{Bidi_Control}]")


def printable(text: str) -> str:
    """The text on one line, with the characters that would steer a terminal or reverse the line spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], " ".join(text.split()))


def shorten(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 3] + "..."


def count(number: int, noun: str) -> str:
    """Such as "1 sample" or "3,000 samples"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
