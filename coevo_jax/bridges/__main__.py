"""Set up a bridge: `python -m coevo_jax.bridges ofa`."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import tyro

from coevo_jax.bridges import environments
from coevo_jax.bridges.environments import OFA_INSTALLED, Environment
from coevo_jax.errors import ChildError, InputError
from coevo_jax.support import cli
from coevo_jax.support.files import write_text
from coevo_jax.support.locks import locked
from coevo_jax.support.progress import inform

OFA_PACKAGES = ("modelscope==1.40.3", "torch==2.16.0", "transformers==4.57.6")


def install_ofa(base: str) -> Environment:
    """Build OFA's environment from the Python `base`, unless it is there, and check it."""
    folder, wanted = environments.ofa_folder(), "\n".join(OFA_PACKAGES)
    environment, note = Environment("ofa", folder / "bin" / "python"), folder / OFA_INSTALLED
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(Path(f"{folder}.lock"), wait=True):
        if not (note.is_file() and note.read_text() == wanted and environment.python.exists()):
            if not shutil.which(base):
                raise InputError(f"--python {base} is no program")
            inform(f"Installing {', '.join(OFA_PACKAGES)} into {folder}")
            _run("venv", base, "--clear", folder)
            _run("pip", environment.python, "install", "--quiet", "--no-compile", *OFA_PACKAGES)
        note.unlink(missing_ok=True)  # If the check fails, the same command builds it anew.
        environments.check(environment)
        write_text(note, wanted)
    return environment


def _run(module: str, python: Path | str, *arguments: Path | str) -> None:
    # Isolated, so that pip does not take the packages on PYTHONPATH for installed ones.
    if subprocess.run([python, "-I", "-m", module, *arguments], stdout=sys.stderr).returncode:
        raise ChildError(f"{module} failed, for the reason above. The same command starts again")


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Install OFA's environment, or check the one that you made for UnifiedIO-2, and print its Python."""

    judge: tyro.conf.Positional[Literal["ofa", "unifiedio2"]]
    """Which one."""
    python: str | None = None
    """For ofa: the Python to build the environment from. The default is this one."""


def command(given: Arguments) -> int:
    if given.judge == "ofa":
        environment = install_ofa(given.python or sys.executable)
    elif given.python:
        raise InputError("--python goes with ofa: name UnifiedIO-2's in COEVO_UNIFIEDIO2_PYTHON")
    else:
        environments.check(environment := environments.find(given.judge))
    inform(f"Ready for --judge {given.judge}-large")
    print(environment.python)
    return 0


if __name__ == "__main__":
    cli.main(Arguments, command)
