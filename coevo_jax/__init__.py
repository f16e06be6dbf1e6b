"""CoEvoAttack in JAX: measure the robustness of vision-language models.

The public names load on first use, so importing the package imports neither JAX nor PyTorch. `lazy import` would do
the same, but `bench` imports this file under Python 3.12.
"""

import importlib
from typing import TYPE_CHECKING, Any

from coevo_jax.support import accelerators

if TYPE_CHECKING:
    from coevo_jax.errors import InputError
    from coevo_jax.methods import Method
    from coevo_jax.models.own import OwnEncoder
    from coevo_jax.models.ports import load_model
    from coevo_jax.pipeline import Run, attack, attack_dataset
    from coevo_jax.pipeline.evaluation import evaluate_images, evaluate_run
    from coevo_jax.settings import Settings

__version__ = "0.3.0"
__all__ = [
    "InputError", "Method", "OwnEncoder", "Run", "Settings", "attack", "attack_dataset", "evaluate_images",
    "evaluate_run", "load_model",
]  # fmt: skip
_MODULES = {
    "InputError": "errors",
    "Method": "methods",
    "OwnEncoder": "models.own",
    "Run": "pipeline",
    "Settings": "settings",
    "attack": "pipeline",
    "attack_dataset": "pipeline",
    "evaluate_images": "pipeline.evaluation",
    "evaluate_run": "pipeline.evaluation",
    "load_model": "models.ports",
}

accelerators.guard_against_missing_driver()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
