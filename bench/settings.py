"""Typed settings: the value types that methods build on, and the settings that every run has."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from bench.errors import BenchError

Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Numbers = Annotated[  # on the command line, one number has no comma to make it a list
    tuple[NonNegative, ...], BeforeValidator(lambda v: v.strip("[]").split() if isinstance(v, str) else v)
]

Policy = Literal[
    "autoaugment-cifar10",
    "autoaugment-imagenet",
    "autoaugment-cutout",
    "randaugment",
    "randaugment-cutout",
    "colour-crop",
    "pixel-noise",
    "none",
]

# Schedules. A run shorter than its recipe shrinks these with it (bench.recipes.shorten).
Duration = Annotated[int, Field(ge=0), "duration"]  # a number of epochs
Onset = Annotated[int, Field(ge=0), "onset"]  # the epoch at which something starts
Decay = Annotated[float, Field(ge=0, le=1), "decay"]  # of an average that moves once per batch

SMALL_IMAGE = 64  # up to this many pixels a side, images take CIFAR's recipes and stems

# The settings that have a keyword argument, and so a flag, of their own.
KEYWORDS = {"train.backbone": "backbone", "train.epochs": "epochs", "data.train_size": "train_size"}

_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def flag_settings(**flags: Any) -> dict[str, Any]:
    """The settings that `--backbone`, `--epochs`, `--train-size` and `--set` ask for."""
    named = {key: flags[keyword] for key, keyword in KEYWORDS.items() if flags.get(keyword) is not None}
    return named | dict(flags.get("settings") or {})


class Settings(BaseModel):
    """A frozen group of settings. Values may be given as text, as they are on the command line."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @classmethod
    def section(cls, prefix: str, values: Mapping[str, Any]) -> Self:
        """Validate the entries of `values` whose keys are `prefix.NAME`."""
        own = {name: values[key] for name in cls.model_fields if (key := f"{prefix}.{name}") in values}
        try:
            return cls(**own)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if first["type"] == "missing":
                raise BenchError(f"{prefix}.{name} has no value: give it one with --set.") from None
            bounds = " and ".join(
                f"{words} {getattr(rule, bound)}"
                for rule in cls.model_fields[name].metadata
                for bound, words in _BOUNDS.items()
                if hasattr(rule, bound)
            )
            out_of_range = first["type"].startswith(("greater", "less"))
            cure = f"it must be {bounds}" if out_of_range else first["msg"].replace("Input", "it")
            raise BenchError(f"{prefix}.{name} can't be {first['input']!r}: {cure}.") from None


class DataSettings(Settings):
    train_size: Annotated[int, Field(ge=2)]  # a seeded, stratified subset
    validation: Annotated[float, Field(ge=0, le=0.5)] = 0.0  # share held out, with its true labels
    pad: Annotated[int, Field(ge=0, le=64)]  # the weak view's largest shift, in pixels
    flip: bool


class TrainSettings(Settings):
    backbone: str
    pretrained: bool = False
    epochs: Annotated[int, Field(ge=1, le=100_000)]
    batch_size: Annotated[int, Field(ge=2)]
    budget: NonNegative = 0  # if above 0, epochs are chosen to cost this many epochs of plain training
    optimizer: Literal["sgd", "nesterov", "adam"] = "sgd"
    lr: Positive
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9  # Adam's β₁
    weight_decay: NonNegative
    clip_norm: NonNegative = 0  # of the gradient; 0 leaves it alone
    schedule: Literal["cosine", "steps", "linear"] = "cosine"  # see bench.schedules.learning_rate
    milestones: Numbers = ()  # shares of the run
    factors: Numbers = ()  # of lr, from each milestone on
    final_factor: Fraction = 0  # of lr, where a cosine or linear fall ends
    cycles: Count = 1  # of the cosine
    strong: Policy = "none"
    test_every: Count = 1  # epochs between tests; the last ten are always tested
    trace_every: Annotated[int, Field(ge=0)] = 0  # epochs between per-sample traces; 0 keeps none


class FrozenSettings(Settings):
    size: Annotated[int, Field(ge=8, le=1024)]  # pixels a side at which features are computed
    copies: Annotated[int, Field(ge=0, le=16)] = 1  # cached draws of each augmented view
    hidden: Annotated[int, Field(ge=1, le=65536)] = 256  # the head's hidden units
