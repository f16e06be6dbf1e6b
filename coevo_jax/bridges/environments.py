"""Finding a bridge's Python, checking that it works, and starting the model in it."""

import dataclasses
import functools
import os
import shutil
from pathlib import Path
from typing import Any

from coevo_jax.errors import ChildError, InputError
from coevo_jax.hosts import judge_environment
from coevo_jax.support.files import cache_dir, user_path
from coevo_jax.support.parent import Child

OFA_INSTALLED = "installed.txt"  # Written last into OFA's environment, which is not used without it.

_SECONDS_TO_IMPORT = 600
_TITLES = {"ofa": "OFA", "unifiedio2": "UnifiedIO-2"}
_CLASSES = {"ofa": "ofa_model:Ofa", "unifiedio2": "unifiedio2_model:UnifiedIo2"}  # Followed by Library or Model.
_ADVICE = {
    "ofa": "Run `python -m coevo_jax.bridges ofa` once, or set COEVO_OFA_PYTHON to a Python that has what it installs",
    "unifiedio2": (
        "Install github.com/allenai/unified-io-2.pytorch under a Python of its own, with the versions in "
        "docs/bridges.md. Then set COEVO_UNIFIEDIO2_PYTHON to that Python, COEVO_UNIFIEDIO2_CODE to the clone "
        "and COEVO_UNIFIEDIO2_TOKENIZER to the tokenizer.model of LLaMA 1 or 2"
    ),
}


@dataclasses.dataclass(frozen=True)
class Environment:
    """A bridge's Python, the folders of code that is not installed in it, and UnifiedIO-2's tokenizer file."""

    family: str
    python: Path
    paths: tuple[Path, ...] = ()
    tokenizer: Path | None = None

    def load(self, config: dict[str, Any], weights: Path, title: str, timeout: float) -> Child:
        """The model with this config.json and weight file, in a child process."""
        arguments = {"config": config, "weights": str(weights)}
        return self.start("Model", arguments, title, timeout)

    def start(self, part: str, arguments: dict[str, Any], title: str, timeout: float) -> Child:
        """An instance of the family's "Library" or "Model" class under this Python."""
        target = f"coevo_jax.bridges.{_CLASSES[self.family]}{part}"
        arguments = arguments | ({"tokenizer": str(self.tokenizer)} if self.tokenizer else {})
        return Child(
            target,
            arguments,
            title=title,
            environment=judge_environment(),
            timeout=timeout,
            python=self.python,
            paths=self.paths,
        )


def ofa_folder() -> Path:
    """Where `python -m coevo_jax.bridges ofa` puts its environment."""
    return cache_dir().absolute() / "environments" / "ofa"


def find(family: str) -> Environment:
    """The environment that the user has named or built. Nothing is started."""
    if family == "ofa":
        if _setting(family, "PYTHON"):
            return Environment(family, _python(family))
        if not (ofa_folder() / OFA_INSTALLED).is_file():
            raise _not_set_up(family, f"{ofa_folder()} holds no finished environment")
        return Environment(family, ofa_folder() / "bin" / "python")
    python, tokenizer, code = _python(family), _setting(family, "TOKENIZER"), _setting(family, "CODE")
    if not user_path(tokenizer).is_file():
        raise _bad_setting(family, "TOKENIZER", "no file")
    if code and not (user_path(code) / "uio2").is_dir():
        raise _bad_setting(family, "CODE", "no folder that holds uio2/")
    return Environment(family, python, (user_path(code).absolute(),) if code else (), user_path(tokenizer).absolute())


@functools.cache
def check(environment: Environment) -> None:
    """Import the authors' code in a child process, and load no model."""
    try:
        environment.start("Library", {}, "it", _SECONDS_TO_IMPORT).close()
    except (InputError, ChildError, OSError) as error:
        raise _not_set_up(environment.family, f"under {environment.python}, {error}") from None


def _variable(family: str, what: str) -> str:
    return f"COEVO_{family.upper()}_{what}"


def _setting(family: str, what: str) -> str:
    return os.environ.get(_variable(family, what), "").strip()


def _python(family: str) -> Path:
    """An interpreter or its environment's folder. Links are not followed: a venv's leads out of the venv."""
    setting = _setting(family, "PYTHON")
    found = shutil.which(user_path(setting) / "bin" / "python") or shutil.which(user_path(setting))
    if not (setting and found):
        raise _bad_setting(family, "PYTHON", "neither a program nor an environment's folder")
    return Path(found).absolute()


def _bad_setting(family: str, what: str, fault: str) -> InputError:
    setting = _setting(family, what)
    state = f"is {setting!r}, which is {fault}" if setting else "is not set"
    return _not_set_up(family, f"{_variable(family, what)} {state}")


def _not_set_up(family: str, cause: str) -> InputError:
    return InputError(f"{_TITLES[family]} is not set up as a judge: {cause}\n{_ADVICE[family]}")
