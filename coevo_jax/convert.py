"""Convert a checkpoint ahead of a run: `python -m coevo_jax.convert [MODEL]`, and the scripts in convert/."""

import dataclasses
from typing import NoReturn

import tyro

from coevo_jax.errors import InputError
from coevo_jax.models import checkpoints
from coevo_jax.models.weight_cache import ensure_converted, read_manifest
from coevo_jax.settings import Settings
from coevo_jax.support import cli
from coevo_jax.support.progress import inform


def main(family: str | None = None, default: str = Settings.model) -> NoReturn:
    """The command, for one family of models or for any."""

    @dataclasses.dataclass(frozen=True)
    class Arguments:
        """Convert a checkpoint to Orbax, check it against the PyTorch reference, and print its folder."""

        model: tyro.conf.Positional[str] = default
        """A model's name, a hub id, or a checkpoint's folder."""
        revision: str | None = None
        """The model's branch, tag or commit on the hub."""

    def command(given: Arguments) -> int:
        checkpoint = checkpoints.resolve(given.model, given.revision)
        if family not in (None, checkpoint.family.name):
            raise InputError(
                f"{given.model} is of type {checkpoint.family.name}: use convert/{checkpoint.family.name}.py"
            )
        folder = ensure_converted(checkpoint, inform)
        inform(f"Relative error against PyTorch: {read_manifest(folder).parity:.1e}")
        print(folder)
        return 0

    cli.main(Arguments, command)


if __name__ == "__main__":
    main()
