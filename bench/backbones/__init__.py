"""Every network, built through timm."""

from collections.abc import Iterator
from typing import Any

import timm
import torch
from timm.models import register_model, split_model_name_tag
from torch import nn

from bench.backbones import published, small  # noqa: F401 (they register their networks)
from bench.backbones.network import Network
from bench.errors import BenchError, unknown
from bench.settings import SMALL_IMAGE, FrozenSettings, TrainSettings

BACKBONES = {
    "preact_resnet18": "pre-activation ResNet-18, as in CARoL",
    "resnet34": "ResNet-34, as in RoCL on CIFAR",
    "resnet50": "ResNet-50; train.pretrained=true loads torchvision's ImageNet weights",
    "resnet18": "ResNet-18, as in ProMix",
    "resnet101": "ResNet-101, as in O2U-Net",
    "cifar_resnet32": "He et al.'s ResNet-32 for CIFAR, with projection shortcuts, as in INCV",
    "preact_resnet32": "pre-activation ResNet-32, as in PENCIL",
    "cifar_resnet44": "pre-activation ResNet-44, as in D2L",
    "wide_resnet28_10": "Wide ResNet-28-10",
    "wide_resnet32": "MentorMix's ResNet-32 of widths 128, 256 and 512, with projection shortcuts",
    "cnn8": "six convolutions and a hidden layer, as in D2L and the active-passive losses",
    "cnn9": "nine convolutions, as in Co-teaching",
    "cifar_vgg19": "VGG-19 with batch norm and two hidden layers, for 32 pixels",
    "densenet25": "DenseNet of depth 25 and growth 12, as in SELFIE",
    "inception_resnet_v2": "Inception-ResNet-v2, the usual network on WebVision",
    "small_cnn": "four convolutions, for CPUs",
    "tiny_cnn": "four convolutions, for 8-pixel digits",
    "micro_cnn": "one convolution, for checks",
}
PRETRAINED_TAGS = {"resnet50": "resnet50.tv_in1k"}  # timm's default weights are not the field's


@register_model
def preact_resnet18(num_classes: int = 10, **_: Any) -> nn.Module:
    model = timm.create_model("resnetv2_18", num_classes=num_classes)
    model.stem = _small_stem(64)
    return model


def check_backbone(name: str, pretrained: bool) -> None:
    if ":" in name or not timm.is_model(name):
        raise unknown("backbone", name, timm.list_models(), "Any timm model's name will do.")
    architecture, tag = split_model_name_tag(name)
    if pretrained or tag:
        weights = timm.list_pretrained(f"{architecture}.*")
        if not weights:
            raise BenchError(
                f"{architecture} has no pretrained weights. Name another backbone, "
                "or set train.pretrained=false under a protocol other than frozen."
            )
        if tag and name not in weights:
            raise unknown("backbone", name, weights)
        if not pretrained:
            raise BenchError(
                f"{name} names pretrained weights: add --set train.pretrained=true, "
                f"or train {architecture} from scratch."
            )


def build_network(
    train: TrainSettings,
    frozen: FrozenSettings | None,
    classes: int,
    shape: tuple[int, ...],
    bf16: bool,
    *,
    blank: bool = False,
) -> Network:
    """What a run trains on views of this shape: a head on frozen features, or else a whole backbone."""
    if frozen:
        return Network(small.Head(shape[0], frozen.hidden, classes), bf16)
    return Network(build_backbone(train.backbone, classes, shape[-1], train.pretrained, blank=blank), bf16)


def build_backbone(
    name: str, classes: int, image_size: int, pretrained: bool = False, *, blank: bool = False
) -> nn.Module:
    """A timm model that suits images of this size.

    With `blank`, a pretrained model has its layers but not its weights, for a caller that brings its own.
    """
    options: dict[str, Any] = {"num_classes": classes}
    card = timm.models.get_pretrained_cfg(name)
    if card is not None and card.fixed_input_size:
        options["img_size"] = image_size
    if timm.models.is_model_in_modules(name, ["resnet"]):
        options["zero_init_last"] = False  # as in torchvision and the papers' code
    if pretrained and split_model_name_tag(name)[0] == "fbnetc_100":
        options["bn_eps"] = 1e-3  # timm sets this only when it loads the weights
    from_hub = pretrained and not blank
    try:
        model = timm.create_model(
            PRETRAINED_TAGS.get(name, name) if from_hub else name, pretrained=from_hub, **options
        )
    except (OSError, RuntimeError, TypeError, ValueError, AssertionError) as error:
        cure = "Its weights need the network once, or a filled Hugging Face cache" if from_hub else None
        raise _unusable(name, image_size, error, cure) from None
    if image_size <= SMALL_IMAGE and not pretrained and isinstance(model, timm.models.ResNet):
        model.set_submodule("conv1", _small_stem(model.get_parameter("bn1.weight").numel()))
        model.set_submodule("maxpool", nn.Identity())
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, image_size, image_size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise _unusable(name, image_size, error) from None
    return model.train()


class _Stem(nn.Conv2d):
    """Also a sequence of one layer, as timm's ResNetV2 walks through its stem to find intermediates."""

    def __iter__(self) -> Iterator[nn.Module]:
        yield self


def _small_stem(channels: int) -> nn.Conv2d:
    return _Stem(3, channels, 3, padding=1, bias=False)


def _unusable(name: str, image_size: int, error: Exception, cure: str | None = None) -> BenchError:
    cause = str(error).partition("\n")[0]
    return BenchError(
        f"Can't use {name} on {image_size}-pixel images: {cause} {cure or 'Try another backbone'}."
    )
