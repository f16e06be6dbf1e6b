"""The families that only judge, each under a Python of its own: see `coevo_jax.bridges`."""

from coevo_jax.models.family import Family
from coevo_jax.tasks.paper import PAPER_TASKS

OFA = Family(
    name="ofa",
    title="OFA",
    checkpoints={"ofa-large": "OFA-Sys/ofa-large"},
    files=("vocab.json", "merges.txt"),
    tasks=tuple(PAPER_TASKS.values()),
    judge="coevo_jax.bridges.ofa_judge:OfaJudge",
    bridged=True,
)
UNIFIEDIO2 = Family(
    name="unifiedio2",
    title="UnifiedIO-2",
    config_key="t5_config",
    checkpoints={"unifiedio2-large": "allenai/uio2-large"},
    files=(),
    tasks=tuple(PAPER_TASKS.values()),
    judge="coevo_jax.bridges.unifiedio2_judge:UnifiedIo2Judge",
    bridged=True,
)
