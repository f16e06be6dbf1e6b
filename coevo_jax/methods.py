"""Each named method, as a choice of loss, step rule, operator and region around the one loop."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from coevo_jax import defences
from coevo_jax.errors import InputError
from coevo_jax.models.own import OwnEncoder
from coevo_jax.objectives import Alignment, Craft, Joint, Lora, Loss, MatchCaption, MatchPicture, MixNames, TaskLoss
from coevo_jax.objectives.passes import Cost
from coevo_jax.search import (
    AdaptiveStep,
    AutoStep,
    Constraint,
    De,
    LevelStep,
    Operator,
    Pso,
    Rcga,
    SignStep,
    Square,
    Strategy,
    TextEvolution,
    checks,
)
from coevo_jax.settings import Recompute, Settings
from coevo_jax.support import own_code


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """What a method asks of the engine, beside running its loop.

    Attributes:
        stop_on_success: A sample ends once its fitness is above 0. Only then can its budget be bisected.
        rounded_candidates: The model sees each candidate as it would see the saved bytes.
        float32_checks: Saved images are measured by a second, float32 port, if the search's is not that.
        single_turns: The host looks at the result after every turn, on an accelerator too.
        skip_last_gradient: A candidate that is good enough is spared its backward pass.
        batch_samples: On an accelerator, several samples share a call.
        clean_pass: The clean image needs a pass of its own, since the search does not begin with it or the loss
            prepares its goal from it.
    """

    stop_on_success: bool
    rounded_candidates: bool
    float32_checks: bool
    single_turns: bool
    skip_last_gradient: bool
    batch_samples: bool
    clean_pass: bool


@dataclasses.dataclass(frozen=True)
class Method:
    """Everything that tells one method from another. The defaults are the paper's.

    Attributes:
        encoder: Makes an encoder to search in place of `--model`, which then only judges.
        constraint: Makes a narrower feasible set from the run's own and the region's clean pixels, in [0, 1].
    """

    loss: Loss = Alignment()  # noqa: RUF009
    strategy: Strategy = Strategy()  # noqa: RUF009
    region: Literal["box", "whole"] = "box"
    encoder: Callable[[], OwnEncoder] | None = None
    constraint: Callable[[Constraint, jax.Array], Constraint] | None = None

    def replace(self, **parts: Any) -> "Method":
        """This method with other fields, its own or its strategy's: `replace(operator=De(), region="whole")`."""
        own = {field.name: parts.pop(field.name) for field in dataclasses.fields(self) if field.name in parts}
        method = dataclasses.replace(self, **own)
        return dataclasses.replace(method, strategy=dataclasses.replace(method.strategy, **parts))

    @property
    def wants_picture(self) -> bool:
        """Whether each sample needs a picture of its target."""
        return isinstance(self.loss, MatchPicture)

    @property
    def needs(self) -> Needs:
        """Success is judged on bytes and in float32, so a search that stops on success must see it that way."""
        stops = self.loss.stops
        alone = self.strategy.population == 1 and self.strategy.operator is None
        return Needs(
            stop_on_success=stops,
            rounded_candidates=stops,
            float32_checks=stops,
            single_turns=stops,
            skip_last_gradient=stops and alone,
            batch_samples=stops and alone,
            clean_pass=bool(self.strategy.noise or self.strategy.operator)
            or type(self.loss).prepare is not Loss.prepare,
        )

    @property
    def cost(self) -> Cost:
        """Its passes."""
        return Cost(self.strategy, self.loss.extra_passes)

    def steps(self, settings: Settings) -> int:
        """The generations: `--steps`, or as many as `--passes` pays for."""
        return self.cost.steps(settings, self.recompute(settings))

    def recompute(self, settings: Settings) -> Recompute:
        """What `--recompute` comes to for this method.

        `auto` takes whole passes for a search that stops on success, which needs too few to gain from local ones, and
        under --passes, where each local pass would take the place of a whole one. A search that goes by its own earlier
        measurements always does, since a refresh would shift those.
        """
        mode = settings.recompute or ("all" if settings.protocol == "crossvlad" else "auto")
        gains_nothing = mode == "auto" and (self.needs.stop_on_success or settings.passes)
        remembers = isinstance(self.strategy.step, AdaptiveStep | None)
        operator = self.strategy.operator  # One with a start of its own could not begin again on whole passes.
        remembers |= operator is not None and type(operator).start is not Operator.start
        return "all" if self.region == "whole" or self.encoder or gains_nothing or remembers else mode


def _coevo(settings: Settings) -> Method:
    epsilon, step_size = float(settings.epsilon), float(settings.step_size or 0)
    step = SignStep(step_size / epsilon if epsilon else 0.0, settings.momentum, stabiliser=settings.stabiliser)
    strategy = Strategy(settings.population, step, Rcga(settings.mutation))
    return Method(Alignment(settings.negative_weight, _text(settings)), strategy)


def _text(s: Settings) -> TextEvolution:
    return TextEvolution(s.text_population, s.text_steps, s.text_radius, s.text_mutation, s.beta)


def _alone(settings: Settings, loss: Loss, region: str, **step: float) -> Method:
    """One trajectory."""
    coevo = _coevo(settings)
    rule: Any = coevo.strategy.step
    return coevo.replace(loss=loss, region=region, population=1, operator=None, step=dataclasses.replace(rule, **step))


def _joint(settings: Settings) -> Method:
    method = Method(Joint(), Strategy(population=1, operator=None, noise=0.0, near=0.25))
    return method.replace(step=LevelStep(method.replace(region=settings.region or "box").steps(settings)))


def _square(settings: Settings) -> Method:
    if settings.passes is None and settings.steps == Settings.steps:
        raise InputError(
            f"square needs thousands of passes, and the default of {Settings.steps} steps would make any model look "
            "safe: give --passes. Its paper allows 10000"
        )
    method = Method(Joint(), Strategy(population=1, step=None, operator=Square(1)))
    return method.replace(operator=Square(method.steps(settings)))


METHODS: dict[str, Callable[[Settings], Method]] = {
    "coevo": _coevo,
    "pgd": lambda s: _alone(s, Alignment(s.negative_weight, None), "whole", momentum=0.0),
    "pgd-box": lambda s: _alone(s, Alignment(s.negative_weight, None), "box", momentum=0.0),
    "text-ec": lambda s: _alone(s, _coevo(s).loss, "box"),
    "image-ec": lambda s: _coevo(s).replace(loss=Alignment(s.negative_weight, None)),
    "coevo-nobox": lambda s: _coevo(s).replace(region="whole"),
    "coevo-de": lambda s: _coevo(s).replace(operator=De(s.de_weight, s.de_crossover)),
    "coevo-pso": lambda s: _coevo(s).replace(operator=Pso(s.pso_inertia, s.pso_pull, s.pso_pull)),
    "coevo-lora": lambda s: _coevo(s).replace(loss=Lora(s.negative_weight, _text(s), s.lora_share, s.lora_rate)),
    "craft": lambda s: _alone(s, Craft(s.craft_margin), "box", momentum=0.0, final=1.0),
    "mf-it": lambda s: _alone(s, MatchCaption(), "whole"),
    "mf-ii": lambda s: _alone(s, MatchPicture(), "whole"),
    "mix-attack": lambda s: _alone(s, MixNames(), "whole"),
    "attack-bard": lambda s: _alone(s, TaskLoss("ic"), "whole"),
    "tlm-ic": lambda s: _alone(s, TaskLoss("ic"), "whole"),
    "tlm-od": lambda s: _alone(s, TaskLoss("od"), "whole"),
    "tlm-rc": lambda s: _alone(s, TaskLoss("rc"), "whole"),
    "tlm-ol": lambda s: _alone(s, TaskLoss("ol"), "whole"),
    "joint": _joint,
    # Auto-PGD compares the losses of different steps, so no anchor may be given up between them.
    "apgd": lambda s: Method(Joint(patience=0), Strategy(population=1, step=AutoStep(), operator=None)),
    "square": _square,
}


def build(settings: Settings) -> Method:
    """The method that checked settings name."""
    name = settings.method
    if name not in METHODS and ":" not in name:
        raise InputError(f"unknown --method {name!r}: choose one of {', '.join(METHODS)}, or your own as MODULE:NAME")
    method = METHODS[name](settings) if name in METHODS else _own(settings)
    operator, text = method.strategy.operator, getattr(method.loss, "text", None)
    for option, size, smallest in (
        ("--population", method.strategy.population, operator.smallest_population if operator else 1),
        (
            "--text-population",
            settings.text_population,
            Rcga.smallest_population if isinstance(text, TextEvolution) else 1,
        ),
    ):
        if size < smallest:
            raise InputError(f"{option} {size} is too small: {name} needs {smallest} or more")
    if settings.smallest_epsilon and not method.needs.stop_on_success:
        raise InputError(
            f"--smallest-epsilon needs a method that knows when it has succeeded, such as joint, not {name}"
        )
    if settings.goal != "target" and not method.loss.any_goal:
        raise InputError(f"--goal {settings.goal} needs a method that does without a target, such as joint, not {name}")
    if settings.norm == "l2" and (isinstance(method.strategy.step, SignStep) or isinstance(operator, Square)):
        raise InputError(f"--norm l2 needs a method whose steps suit a length, such as joint or apgd, not {name}")
    return method.replace(region=settings.region or method.region)


def through(settings: Settings, defence: str | None) -> Settings:
    """The settings of the search through a defence. That spreads a change beyond the box, so its passes are whole."""
    if defence is None:
        return settings
    passes = settings.passes and max(settings.passes // (defences.draws(defence) or 1), 1)
    return dataclasses.replace(settings, recompute="all", passes=passes)


def unused(settings: Settings, method: Method) -> list[str]:
    """The fields of checked settings that change nothing in their method's search, in the fields' order.

    A number is unused if the method comes out the same with other values of it, and the loop does not read it either.
    So this holds for a user's method too. In doubt, a setting counts as used.
    """
    bounds = {field.name: field.metadata.values() for field in dataclasses.fields(Settings) if field.metadata}
    others: dict[str, Any] = {name: (low, type(low)(high / 2), high) for name, (low, high) in bounds.items()}
    del others["longest_edge"]  # It is a part of the model.
    others |= {"step_size": (1e-6, 0.5, 1.0), "target_image": (None, "another")}
    if not settings.epsilon:  # Nothing is searched.
        return [name for name in vars(settings) if name in {*others, "recompute"} - {"target_image"}]
    read_by_loop = {
        "steps": settings.passes is None,
        "passes": True,
        "margin": method.needs.stop_on_success,
        "seed": _draws(method),
        "chunk": method.strategy.population > 1 or method.needs.batch_samples,
        "target_image": method.wants_picture,
    }
    idle = {
        name
        for name, values in others.items()
        if not read_by_loop.get(name)
        and all(_builds(method, dataclasses.replace(settings, **{name: value})) for value in values)
    }
    if settings.method in METHODS:  # The loss holds these, but never applies them or gives them no weight.
        if not settings.text_steps:
            idle |= {"text_mutation", "beta"}
        if not settings.negative_weight:
            idle |= {"text_population", "text_steps", "text_radius", "text_mutation", "beta"}
    if method.encoder:
        idle.add("precision")
    if method.recompute(dataclasses.replace(settings, recompute="box")) == "all":
        idle.add("recompute")
    return [name for name in vars(settings) if name in idle]


def _draws(method: Method) -> bool:
    """Whether the search may draw random numbers: for its start, in its operator, or where its loss gets a key."""
    loss, strategy = type(method.loss), method.strategy
    keyed = loss.prepare is not Loss.prepare or loss.init not in (Loss.init, Joint.init)
    return bool(strategy.noise or strategy.operator is not None or keyed)


def _builds(method: Method, settings: Settings) -> bool:
    """Whether the settings give this very method."""
    try:
        other = build(settings)
    except InputError:
        return False
    (ours, our_form), (theirs, their_form) = (jax.tree.flatten(vars(one)) for one in (method, other))
    return our_form == their_form and all(map(np.array_equal, ours, theirs))  # type: ignore[operator]


def code_digest(name: str) -> str | None:
    """A digest of the file of a user's method, which `build` has imported. None for ours."""
    return None if name in METHODS else own_code.digest(name)


def _own(settings: Settings) -> Method:
    """NAME is a `Method`, or a function from the settings to one."""
    with own_code.blamed(f"--method {settings.method}"):
        found = own_code.load(settings.method)
        method = found(settings) if callable(found) else found
        if not isinstance(method, Method):
            raise checks.PartError(f"it must be a Method or a function that returns one, not {checks.name_of(method)}")
        checks.pytrees(method.loss, method.strategy.step, method.strategy.operator)
        if not isinstance(method.loss, Loss):
            raise checks.PartError(f"its loss, {checks.name_of(method.loss)}, must be a subclass of Loss")
        if not isinstance(operator := method.strategy.operator, Operator | None):
            raise checks.PartError(f"its operator, {checks.name_of(operator)}, must be a subclass of Operator")
        if isinstance(method.encoder, OwnEncoder):
            raise checks.PartError("its encoder must be a function that returns the OwnEncoder, not the encoder itself")
        if method.region not in ("box", "whole"):
            raise checks.PartError(f"its region must be 'box' or 'whole', not {method.region!r}")
    return method
