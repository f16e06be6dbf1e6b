"""The settings of a search: the options of `run`, and the keyword arguments of the Python calls."""

import dataclasses
import functools
import math
import numbers
from typing import Annotated, Any, Literal

import tyro
from pydantic import Field, TypeAdapter, ValidationError

from coevo_jax.errors import InputError

Fraction = Annotated[float | str, tyro.conf.arg(metavar="FRACTION")]
Recompute = Literal["auto", "box", "all"]
GoalName = Literal["target", "other", "vanish"]
MAX_LENGTH = 1000.0  # Of an L2 budget.
MIN_EDGE, MAX_EDGE = 16, 4096  # The processor scales no image to more.
MAX_POPULATION, MAX_STEPS = 1000, 1_000_000
MAX_MARGIN = 1000.0  # No search gets this far past success, so it spends all its steps.


def _within(low: float, high: float, *, default: float | None) -> Any:
    """A field whose metadata holds its bounds, under pydantic's names for them."""
    return dataclasses.field(default=default, metadata={"ge": low, "le": high})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are the paper's numbers, or the choices of docs/method.md where it gives none."""

    model: str = "florence2-large"
    """florence2-large, -base, -large-ft, -base-ft, owlvit, smolvlm-256m, a hub id, or a checkpoint's folder."""
    revision: str | None = None
    """The model's branch, tag or commit on the hub."""
    longest_edge: int | None = _within(MIN_EDGE, MAX_EDGE, default=None)
    """For SmolVLM and its kind, as the model or as a judge: the size that its processor scales an image to before it
    cuts tiles. 512 gives smolvlm-256m one tile. The default is the checkpoint's, there 2048, for up to 17 tiles."""
    method: str = "coevo"
    """coevo, the paper's; joint, the strongest; pgd, pgd-box, text-ec, image-ec, coevo-nobox, coevo-de, coevo-pso,
    coevo-lora, craft, mf-it, mf-ii, mix-attack, attack-bard, tlm-ic, tlm-od, tlm-rc, tlm-ol;
    apgd; square, which takes no gradient; or MODULE:NAME."""
    goal: GoalName = "target"
    """For joint, apgd and square: the model is to report the target, any other name, or no object at all."""
    norm: Literal["linf", "l2"] = "linf"
    """For joint and apgd: --epsilon bounds each pixel's change, or the length of the whole change."""
    protocol: Literal["pixels", "crossvlad"] = "pixels"
    """pixels changes the original's own pixels. crossvlad does what the benchmark's code does, which gives the same
    --epsilon about a quarter of the grey levels."""
    region: Literal["box", "whole"] | None = None
    """What may change. The default is the method's own."""
    epsilon: Fraction = "32/255"
    """The budget. Under --protocol pixels, 32/255 is 32 grey levels. Under crossvlad it bounds the normalised input,
    and 32/255 is about 7 grey levels on Florence-2. The paper gives 32/255 without a unit. Under --norm l2 it is a
    length with pixels in [0, 1], such as 2, and has no default."""
    step_size: Annotated[float | str | None, tyro.conf.arg(metavar="FRACTION")] = None
    """How far the first gradient step moves each pixel, the paper's alpha. The default is epsilon / 4."""
    steps: int = _within(1, MAX_STEPS, default=100)
    """How many generations a search runs, the paper's T. Each takes one gradient step."""
    passes: int | None = _within(1, 10**9, default=None)
    """In place of --steps: the most forward and backward runs of the model that a sample may take at one budget."""
    smallest_epsilon: bool = False
    """Find each sample's smallest budget, up to --epsilon. It needs --method joint."""
    margin: float | None = _within(0.0, MAX_MARGIN, default=None)
    """For joint: how many logits past success a search goes before it stops. The default is 0. If another model is
    named as a judge it is 1000, which spends all the steps, since images that barely succeed transfer less."""
    target_image: str | None = None
    """For mf-ii: a picture of the target, or a folder of NAME.jpg. The default is another sample that shows it."""
    population: int = _within(1, MAX_POPULATION, default=9)
    """How many candidate changes of the image evolve side by side, the paper's K_v."""
    text_population: int = _within(1, MAX_POPULATION, default=9)
    """How many variants of the source's name the object is pushed away from, the paper's K_t."""
    seed: int = _within(0, 2**63 - 1, default=0)
    """With a sample's id, this fixes its random draws."""
    momentum: float = _within(0, 1, default=0.9)
    """How much of the earlier gradients each step keeps, mu in Eq. 13."""
    stabiliser: float = _within(1e-30, 1, default=1e-12)
    """A tiny number that keeps the gradient's normalisation from dividing by zero, epsilon_0 in Eq. 13."""
    mutation: float = _within(0, 2, default=0.1)
    """The size of a mutant's random change, as a share of the budget, phi_v in Eq. 16."""
    negative_weight: float = _within(0, 1e6, default=0.2)
    """The weight of pushing the object away from the source, against pulling it to the target, h in Eq. 12."""
    text_steps: int = _within(0, MAX_STEPS, default=20)
    """How many generations the variants of the source's name evolve, the paper's U."""
    text_radius: float = _within(0, 1e6, default=0.05)
    """How far a variant may lie from the source name's vector, R_t in Eq. 2."""
    text_mutation: float = _within(0, 2, default=0.1)
    """The size of a variant's random change, as a share of --text-radius, phi_t in Eq. 6."""
    beta: float = _within(0, 1e6, default=0.1)
    """How much a variant loses by resembling the target, beta in Eq. 4."""
    de_weight: float = _within(0, 2, default=0.5)
    """For coevo-de: how much of the difference between two candidates is added to a third, F."""
    de_crossover: float = _within(0, 1, default=0.9)
    """For coevo-de: the share of a trial's pixels that come from the mutant, CR."""
    pso_inertia: float = _within(0, 1, default=0.7)
    """For coevo-pso: the share of its velocity that a particle keeps."""
    pso_pull: float = _within(0, 4, default=1.5)
    """For coevo-pso: how hard a particle is pulled to its own best place, and to the swarm's."""
    craft_margin: float = _within(0, 2, default=0.9)
    """For craft: by how much the object's cosine to the target should lead that to the source."""
    lora_share: float = _within(0, 0.1, default=0.0081)
    """The share of the model's parameters that coevo-lora's adapters have."""
    lora_rate: float = _within(0, 1, default=1e-4)
    """For coevo-lora: the adapters' learning rate."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of the model's products. auto takes bfloat16 where the device has instructions for it."""
    recompute: Recompute | None = None
    """Which tokens a pass computes anew. all is exact. box computes only those of the box, which is faster and an
    approximation. auto checks that on each sample, and goes back to all where it falls behind. The
    default is auto; all under --protocol crossvlad; and for a run that is resumed, what it began with."""
    chunk: int | None = _within(1, MAX_POPULATION, default=None)
    """Candidates that a device evaluates at once. The default is what fits its memory, and 1 on a CPU."""

    def checked(self) -> "Settings":
        """Plain settings with the budget and the step as numbers, or an InputError that names the wrong one."""
        values = {field.name: _checked(field, getattr(self, field.name)) for field in dataclasses.fields(Settings)}
        l2 = values["norm"] == "l2"
        if l2 and self.protocol != "pixels":
            raise InputError("--norm l2 needs --protocol pixels")
        epsilon = values["epsilon"] = _length(self.epsilon) if l2 else _fraction("epsilon", self.epsilon)
        if self.protocol == "pixels" and epsilon > 0 and grey_levels(epsilon) == 0:
            raise InputError(
                f"--epsilon {self.epsilon} is {epsilon * 255:.2g} of a grey level and can change no byte of the "
                "saved image: give 1/255 or more, or 0"
            )
        step = min(epsilon, 1) / 4 if self.step_size is None else _fraction("step-size", self.step_size)
        values["step_size"] = step
        if epsilon > 0 and step == 0:
            raise InputError("--step-size must be above 0")
        if self.smallest_epsilon and self.protocol != "pixels":
            raise InputError("--smallest-epsilon counts whole grey levels, so it needs --protocol pixels")
        if self.smallest_epsilon and values["margin"]:
            raise InputError("--smallest-epsilon looks for the least change that succeeds, so it takes no --margin")
        return Settings(**values)


def grey_levels(epsilon: float) -> int:
    """The whole grey levels inside a budget. The margin absorbs the rounding of a decimal such as 0.03137."""
    return math.floor(epsilon * 255 + 0.002)


def option(name: str) -> str:
    """A setting's name on the command line."""
    return f"--{name.replace('_', '-')}"


@functools.cache
def _validator(field: dataclasses.Field[Any]) -> TypeAdapter[Any]:
    bounded: Any = Annotated[field.type, Field(**field.metadata)]
    return TypeAdapter(bounded)


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """The value as a plain Python one, so that NumPy's numbers and Paths are taken too."""
    if field.metadata:
        plain = int(value) if isinstance(value, numbers.Integral) else value
    else:
        plain = value if value is None or field.type is bool else str(value)
    try:
        return _validator(field).validate_python(plain, strict=True)
    except ValidationError as error:
        wanted = error.errors()[0]["msg"].removeprefix("Input should be ")
    if field.metadata:
        kind = "a number" if field.type in (float, float | None) else "a whole number"
        wanted = f"{kind} from {field.metadata['ge']:,} to {field.metadata['le']:,}"
    raise InputError(f"{option(field.name)} must be {wanted}, not {value!r}")


def _length(given: float | str) -> float:
    """An L2 budget. One such as 8/255 is meant for each pixel, and would leave the whole image next to nothing."""
    try:
        if 0 <= float(given) <= MAX_LENGTH:
            return float(given)
    except ValueError:
        pass
    raise InputError(
        "--norm l2 needs an --epsilon of its own: the length of the whole change with pixels in [0, 1], as a decimal "
        f"from 0 to {MAX_LENGTH:g} such as 2, not {given}"
    )


def _fraction(name: str, given: float | str) -> float:
    """A share of the pixel range, written as 8/255 or as a decimal."""
    numerator, slash, denominator = str(given).partition("/")
    try:
        value = float(numerator) / float(denominator if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if 1 <= value < 255 and not slash:
        raise InputError(
            f"--{name} is a share of the pixel range, below 1: for {value:g} grey levels write {value:g}/255"
        )
    if not 0 <= value <= 1:
        raise InputError(f"--{name} must be a number from 0 to 1, such as 8/255, not {given}")
    return value
