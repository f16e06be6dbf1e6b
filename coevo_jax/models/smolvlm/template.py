"""The text that Idefics3's processor makes of a question about an image."""

from typing import Any

IMAGE, QUESTION = "<image>", "<question>"
_AROUND = "<fake_token_around_image>"


def conversation(template: dict[str, Any], layout: tuple[int, int], question: str) -> str:
    """For an image of so many rows and columns of tiles. `template` is as a converted checkpoint stores it."""
    (rows, columns), tile = layout, IMAGE * template["tokens_a_tile"]
    lines = (
        "".join(f"{_AROUND}<row_{row + 1}_col_{column + 1}>{tile}" for column in range(columns)) for row in range(rows)
    )
    tiles = "\n".join(lines) + "\n\n" if rows * columns > 1 else ""
    image = f"{tiles}{_AROUND}<global-img>{tile}{_AROUND}"
    return str(template["text"]).replace(IMAGE, image).replace(QUESTION, question)
