"""From a record to the model that it trained."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from bench.backbones import build_network, check_backbone
from bench.datasets.cards import load_card
from bench.errors import BenchError
from bench.frozen.encoder import Encoder
from bench.methods import Method, Task
from bench.methods.registry import find_method
from bench.runs.record import Json, Record, find_finished
from bench.settings import FrozenSettings, Settings, TrainSettings


@dataclass(frozen=True)
class Model:
    """`method.predict` takes the standardised features of `encoder` if there is one, or else images."""

    method: Method
    classes: list[str]
    encoder: Encoder | None
    preprocessing: dict[str, Any]  # the arguments of timm.data.create_transform


class Members(Method):
    """The backbones that a record holds. Using them needs none of the code that trained them."""

    def __init__(self, task: Task, weights: dict[str, Tensor]) -> None:
        super().__init__(Settings(), task)
        prefixes = sorted({name.partition(".")[0] + "." for name in weights if name.startswith("member")})
        self.others = nn.ModuleList(task.network() for _ in prefixes)
        for prefix, net in zip(["", *prefixes], self.networks(), strict=True):
            net.backbone.load_state_dict({name: weights[prefix + name] for name in net.backbone.state_dict()})

    def networks(self) -> list[Any]:
        return [self.net, *self.others]


def load_model(run: str | Path, bf16: bool = False) -> Model:
    """`run` is a finished run's folder or id. The model is on the CPU, in evaluation mode."""
    record = find_finished(run)
    try:
        with torch.random.fork_rng([]):
            return _load(record, record.read("config.json") or {}, bf16)
    except (OSError, SafetensorError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise BenchError(
            f"The model in {record.folder} is damaged, or its method has changed since. "
            "Move that folder away, and train the run again."
        ) from error


def _load(record: Record, config: Json, bf16: bool) -> Model:
    values, classes = config["settings"], config["classes"]
    train = TrainSettings.section("train", values)
    frozen = FrozenSettings.section("frozen", values) if config["protocol"] == "frozen" else None
    check_backbone(train.backbone, train.pretrained)
    encoder = Encoder(train.backbone, frozen.size) if frozen else None
    preprocessing = config.get("preprocessing") or load_card(config["dataset"]).preprocessing
    shape = (encoder.width,) if encoder else tuple(preprocessing["input_size"])
    network = partial(build_network, train, frozen, len(classes), shape, bf16, blank=True)

    weights = load_file(record.folder / "model.safetensors")
    labels = torch.tensor(pq.read_table(record.folder / "samples.parquet", columns=["label"])[0].to_numpy())
    task = Task(labels, len(classes), train, network, shape=shape)
    if not any(name.startswith("method.") for name in weights):
        return Model(Members(task, weights).eval(), classes, encoder, preprocessing)
    if config["method"].endswith(".py"):  # a record may come from anyone, so it can't name code to run
        raise BenchError(
            f"{config['method']} predicts in its own way, and a record never runs a file. "
            "Install it as an entry point, and train it under that name."
        )
    cls = find_method(config["method"]).cls
    method = cls(cls.Settings.section("method", values), task)
    method.load_state_dict({name.removeprefix("method."): value for name, value in weights.items()})
    return Model(method.eval(), classes, encoder, preprocessing)
