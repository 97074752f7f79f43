"""Write a finished run's model as a folder that timm loads without noisybench."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save
from torch import Tensor

from bench.errors import BenchError, unwritable
from bench.models.loading import Members, Model, load_model


def export(run: str | Path, folder: str | Path) -> Path:
    """Write the backbone, head, class names and preprocessing of a finished run to a new `folder`."""
    target = Path(folder).expanduser().absolute()
    _check_new(target)
    model = load_model(run)
    if not isinstance(model.method, Members):
        raise BenchError("This method predicts in its own way, which timm can't. Use `bench predict`.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as staging:
            _write(model, Path(staging, "model"))
            Path(staging, "model").replace(target)
    except OSError as error:
        raise unwritable(target, error) from None
    return target


def _check_new(folder: Path) -> None:
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BenchError(f"{folder} exists already. Name a new folder.")
    except OSError as error:
        raise unwritable(folder, error) from None


def _write(model: Model, folder: Path) -> None:
    members = [net.backbone for net in model.method.networks()]
    if model.encoder:
        _write_backbone(model.encoder.build(), model, folder)
        (folder / "head.safetensors").write_bytes(_serialised(_one_head(members)))
    else:
        for number, backbone in enumerate(members):
            _write_backbone(backbone, model, folder / f"member{number}" if number else folder)


def _write_backbone(backbone: Any, model: Model, folder: Path) -> None:
    """In the format of timm's hub."""
    name = model.method.task.train.backbone
    card, arguments = getattr(backbone, "pretrained_cfg", {}), {}
    architecture, weights = timm.models.split_model_name_tag(name)[0], backbone.state_dict()
    if card.get("fixed_input_size"):
        arguments["img_size"] = model.preprocessing["input_size"][-1]
    classes = 0 if model.encoder else len(model.classes)
    with torch.device("meta"):
        plain = timm.create_model(architecture, num_classes=classes, **arguments)
    is_timms = timm.models.model_entrypoint(architecture).__module__.startswith("timm.")
    if not is_timms or _shapes(plain.state_dict()) != _shapes(weights):
        raise BenchError(
            f"timm alone can't build this {name}, which is shaped for small images. Use `bench predict`, "
            "or load the record's model.safetensors into bench.backbones.build_backbone(...)."
        )
    config = {
        "architecture": architecture,
        "num_classes": classes,
        "label_names": model.classes,
        "model_args": arguments,
        "pretrained_cfg": model.preprocessing | {"classifier": card.get("classifier")},
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "model.safetensors").write_bytes(_serialised(weights))


def _one_head(heads: Sequence[Any]) -> dict[str, Tensor]:
    """The wider MLP whose logits are the mean of the heads'."""
    return {
        "fc1.weight": torch.cat([head.fc1.weight for head in heads]),
        "fc1.bias": torch.cat([head.fc1.bias for head in heads]),
        "fc2.weight": torch.cat([head.fc2.weight for head in heads], dim=1) / len(heads),
        "fc2.bias": torch.stack([head.fc2.bias for head in heads]).mean(0),
    }


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}


def _serialised(weights: dict[str, Tensor]) -> bytes:
    return save({name: value.detach().contiguous() for name, value in weights.items()})
