"""From images to features: worker threads make the views while the model encodes the batch before."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from timm.data import create_transform
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from bench.datasets.files import Images, open_image
from bench.datasets.views import Views
from bench.errors import BenchError
from bench.frozen.encoder import Encoder
from bench.seeding import stream
from bench.settings import SMALL_IMAGE
from bench.training.hardware import Hardware

DEFAULT_VIEWS = Views(pad=4, flip=True, strong="randaugment")
SMALLEST_CROP = 0.7  # of a large image's shorter side
BATCH_PIXELS = {"cpu": 32 * 112**2, "cuda": 256 * 224**2}


class Encoding:
    """One view of some images, through one encoder."""

    def __init__(
        self,
        images: Images,
        encoder: Encoder,
        hardware: Hardware,
        view: str,
        copy: int,
        views: Views | None,
    ) -> None:
        self.images, self.encoder, self.hardware = images, encoder, hardware
        self.view, self.copy, self.views = view, copy, views or DEFAULT_VIEWS
        preprocessing = encoder.preprocessing
        self.resize = create_transform(**preprocessing, normalize=False)
        self.mean, self.std = (
            255 * torch.tensor(preprocessing[name], device=hardware.device).view(3, 1, 1)
            for name in ("mean", "std")
        )

    def batches(self, rows: np.ndarray, keys: np.ndarray) -> Iterator[np.ndarray]:
        """The features of some rows, in order, a batch at a time."""
        size = max(1, BATCH_PIXELS[self.hardware.device.type] // self.encoder.size**2)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            coming = pool.map(self._pixels, rows[:size], keys[:size])
            for end in range(size, len(rows) + size, size):
                batch = torch.stack(list(coming))
                coming = pool.map(self._pixels, rows[end : end + size], keys[end : end + size])
                yield self._encode(batch)

    @cached_property
    def _model(self) -> nn.Module:
        model = self.encoder.build()
        if type(model) is VisionTransformer and model.global_pool == "token":
            last = model.blocks[-1]
            model.blocks[-1] = ClassTokenBlock(last) if type(last) is Block else last
        return model.to(self.hardware.device)

    def _encode(self, batch: Tensor) -> np.ndarray:
        model, device = self._model, self.hardware.device
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=self.hardware.bf16):
            features = model((batch.to(device) - self.mean) / self.std).half()
        if not features.isfinite().all():
            raise BenchError(f"{self.encoder.backbone} gives features too large for float16. Try another.")
        return features.cpu().numpy()

    def _pixels(self, row: int, key: bytes) -> Tensor:
        """The view of one image, as uint8 (3, size, size)."""
        if self.view == "plain":
            return self.resize(open_image(self.images, row, self.encoder.size))
        rng = stream(self.copy, self.view, key.hex())
        image = open_image(self.images, row, math.ceil(self.encoder.size / SMALLEST_CROP))
        if max(image.size) <= SMALL_IMAGE:
            return self.resize(to_pil_image(self.views(self.view, pil_to_tensor(image)[None], rng)[0]))
        side = round(min(image.size) * rng.uniform(SMALLEST_CROP, 1))
        left, top = (int(rng.integers(length - side + 1)) for length in image.size)
        cropped = self.resize(image.crop((left, top, left + side, top + side)))
        return replace(self.views, pad=0)(self.view, cropped[None], rng)[0]


class ClassTokenBlock(nn.Module):
    """A vision transformer's last block, without the MLP on the tokens that pooling drops."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.block
        token = (tokens + block.ls1(block.attn(block.norm1(tokens))))[:, :1]
        return token + block.ls2(block.mlp(block.norm2(token)))
