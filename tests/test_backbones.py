import pytest
import timm
import torch

from bench import BenchError
from bench.backbones import build_backbone
from bench.backbones.network import Network


@pytest.mark.parametrize(
    ("name", "size", "parameters", "final_map"),
    [
        ("preact_resnet18", 32, 11_172_170, 4),
        ("resnet34", 32, 21_282_122, 4),
        ("resnet50", 32, 23_520_842, 4),
        ("resnet34", 128, 21_289_802, 4),
    ],
)
def test_the_stem_suits_the_image(name, size, parameters, final_map):
    model = build_backbone(name, 10, size).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    assert model.forward_features(torch.zeros(1, 3, size, size)).shape[-1] == final_map


@pytest.mark.parametrize("name", ["resnet18", "fbnetc_100"])
def test_a_blank_model_has_the_layers_of_the_pretrained_one(name, monkeypatch):
    loads = []
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda model, **_: loads.append(model))
    with torch.device("meta"):
        blank = build_backbone(name, 10, 32, pretrained=True, blank=True)
        assert not loads
        assert repr(blank) == repr(timm.create_model(name, pretrained=True, num_classes=10))


def test_resnet_blocks_do_not_start_at_zero():
    assert build_backbone("resnet18", 10, 32).layer1[0].bn2.weight.eq(1).all()


@pytest.mark.parametrize("name", ["test_vit", "mobilenetv3_small_050", "small_cnn"])
def test_other_timm_models(name):
    assert build_backbone(name, 3, 32)(torch.zeros(2, 3, 32, 32)).shape == (2, 3)


def test_a_model_too_deep_for_the_image_is_explained():
    with pytest.raises(BenchError, match="8-pixel images"):
        build_backbone("convnext_atto", 10, 8)


CNN9_BIASES = 3 * 128 + 3 * 256 + 512 + 256 + 128  # in the authors' count; batch norm cancels them


@pytest.mark.parametrize(
    ("name", "size", "parameters", "widths"),
    [
        ("preact_resnet18", 32, 11_172_170, [64, 64, 128, 256, 512]),
        ("resnet18", 32, 11_173_962, [64, 64, 128, 256, 512]),
        ("resnet101", 32, 42_512_970, [64, 256, 512, 1024, 2048]),
        ("cifar_resnet32", 32, 466_906, [16, 16, 32, 64]),
        ("preact_resnet32", 32, 466_714, [16, 16, 32, 64]),
        ("cifar_resnet44", 32, 661_146, [16, 16, 32, 64]),
        ("wide_resnet28_10", 32, 36_479_194, [16, 160, 320, 640]),
        ("wide_resnet32", 32, None, [64, 128, 256, 512]),
        ("cnn8", 32, None, [64, 128, 196, 256]),
        ("cnn9", 32, 4_434_570 - CNN9_BIASES, [128, 256, 128]),
        ("cifar_vgg19", 32, None, [64, 128, 256, 512, 512]),
        ("densenet25", 32, None, [100, 184, 268]),
        ("inception_resnet_v2", 299, 54_321_834, [64, 192, 320, 1088, 1536]),
    ],
)
def test_the_papers_networks_give_features_and_layers(name, size, parameters, widths):
    with torch.device("meta"):
        net, images = Network(build_backbone(name, 10, size)).eval(), torch.zeros(2, 3, size, size)
        features, logits = net.embed(images)
        assert (features.shape, logits.shape) == ((2, net.width), (2, 10))
        assert [layer.shape for layer in net.layers(images)] == [(2, width) for width in widths]
    assert parameters in (None, sum(parameter.numel() for parameter in net.parameters()))


@pytest.mark.parametrize("name", ["cnn8", "cifar_resnet32", "preact_resnet32"])
def test_features_come_from_the_pass_that_gives_the_logits(name):
    net, images = Network(build_backbone(name, 10, 8)), torch.randn(4, 3, 8, 8)
    torch.testing.assert_close(net.embed(images)[1], net(images))
    assert all(count == 2 for key, count in net.state_dict().items() if key.endswith("num_batches_tracked"))
