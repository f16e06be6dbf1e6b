"""What the abbreviations in a study's rows stand for."""

from coevo_jax.sweeps.plan import Plan
from coevo_jax.sweeps.studies import Study

_TASK_LOSS = "training loss minimisation (TLM): gradient steps on the model's own loss for the wanted {} answer"
_METHODS = {
    "coevo": "CoEvoAttack, the paper's method. A real-coded genetic algorithm (RCGA) evolves the changes",
    "coevo-nobox": "evolutionary computation (EC) on the text and the image side, over the whole image",
    "image-ec": "evolutionary computation (EC) on the image side only",
    "text-ec": "evolutionary computation (EC) on the text side only",
    "pgd": "projected gradient descent (PGD) over the whole image",
    "pgd-box": "projected gradient descent (PGD) inside the box",
    "coevo-de": "CoEvoAttack with differential evolution (DE)",
    "coevo-pso": "CoEvoAttack with particle swarm optimisation (PSO)",
    "coevo-lora": "CoEvoAttack through low-rank adapters (LoRA)",
    "craft": "the CrossVLAD benchmark's own attack, which aligns the box's tokens with the target's name",
    "mf-it": "matching features, image to text: towards the target's caption",
    "mf-ii": "matching features, image to image: towards a picture of the target",
    "mix-attack": "raises the target among a list of names, by the whole image's feature",
    "attack-bard": "gradient steps on the model's own loss for the wanted caption",
    "tlm-ic": _TASK_LOSS.format("caption"),
    "tlm-od": _TASK_LOSS.format("detection"),
    "tlm-rc": _TASK_LOSS.format("region"),
    "tlm-ol": _TASK_LOSS.format("localisation"),
    "joint": "gradient steps on the margins of all tasks at once",
    "apgd": "Auto-PGD, projected gradient descent that adapts its step, on the loss of joint",
    "square": "the Square Attack, a random search without gradients",
}


def terms(plan: Plan, study: Study) -> dict[str, str]:
    """Each built-in method of the study in words, by the label of its row or else by its name."""
    methods = {row: plan.run_of[row].settings.method for row in study.rows if not row.clean}
    return {
        row.label if row.changes.keys() == {"method"} else method: _METHODS[method]
        for row, method in methods.items()
        if method in _METHODS
    }
