"""The families of models, with their tasks and their named checkpoints."""

import pkgutil

from coevo_jax.models.family import Family
from coevo_jax.tasks.paper import PAPER_TASKS

_REGISTERED = (
    "coevo_jax.models.florence2:FAMILY",
    "coevo_jax.models.owlvit:FAMILY",
    "coevo_jax.models.smolvlm:FAMILY",
    "coevo_jax.models.bridged:OFA",
    "coevo_jax.models.bridged:UNIFIEDIO2",
    "coevo_jax.models.auto:FAMILY",
)

FAMILIES: dict[str, Family] = {family.name: family for family in map(pkgutil.resolve_name, _REGISTERED)}
TASKS = PAPER_TASKS | {task.name: task for family in FAMILIES.values() for task in family.tasks}
NAMED = {name: family for family in FAMILIES.values() for name in family.checkpoints}
