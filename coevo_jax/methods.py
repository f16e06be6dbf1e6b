"""Each named method, as a choice of loss, step rule, operator and region around the one loop."""

import dataclasses
from collections.abc import Callable
from typing import Literal

from coevo_jax.errors import InputError
from coevo_jax.objectives.alignment import Alignment
from coevo_jax.search import Rcga, SignStep, Strategy, TextEvolution
from coevo_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class Method:
    """Everything that tells one method from another."""

    loss: Alignment
    strategy: Strategy
    region: Literal["box", "whole"] = "box"


def _coevo(settings: Settings) -> Method:
    epsilon, step_size = float(settings.epsilon), float(settings.step_size or 0)
    step = SignStep(step_size / epsilon if epsilon else 0.0, settings.momentum, stabiliser=settings.stabiliser)
    text = TextEvolution(
        settings.text_population, settings.text_steps, settings.text_radius, settings.text_mutation, settings.beta
    )
    return Method(
        Alignment(settings.negative_weight, text), Strategy(settings.population, step, Rcga(settings.mutation))
    )


def _fixed_text(method: Method) -> Method:
    return dataclasses.replace(method, loss=dataclasses.replace(method.loss, text=None))


def _one_trajectory(method: Method) -> Method:
    return dataclasses.replace(method, strategy=dataclasses.replace(method.strategy, population=1, operator=None))


def _whole(method: Method) -> Method:
    return dataclasses.replace(method, region="whole")


def _pgd_box(settings: Settings) -> Method:
    return _one_trajectory(_fixed_text(_coevo(dataclasses.replace(settings, momentum=0.0))))


METHODS: dict[str, Callable[[Settings], Method]] = {
    "coevo": _coevo,
    "pgd": lambda settings: _whole(_pgd_box(settings)),
    "pgd-box": _pgd_box,
    "text-ec": lambda settings: _one_trajectory(_coevo(settings)),
    "image-ec": lambda settings: _fixed_text(_coevo(settings)),
    "coevo-nobox": lambda settings: _whole(_coevo(settings)),
}


def build(settings: Settings) -> Method:
    """The method that checked settings name."""
    if settings.method not in METHODS:
        raise InputError(f"unknown --method {settings.method!r}: choose one of {', '.join(METHODS)}")
    method = METHODS[settings.method](settings)
    operator, text = method.strategy.operator, method.loss.text
    for option, size, smallest in (
        ("--population", method.strategy.population, operator.smallest_population if operator else 1),
        ("--text-population", settings.text_population, Rcga.smallest_population if text else 1),
    ):
        if size < smallest:
            raise InputError(
                f"{option} {size} is too small: {settings.method} needs {smallest} or more, "
                "for two elites and their offspring"
            )
    return dataclasses.replace(method, region=settings.region or method.region)
