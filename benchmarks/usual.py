"""The field's usual training loop, as the baseline. It drives the same method code as the trainer does.

It has DataLoader workers that transform each PIL image, torch's default SGD, `cudnn.benchmark`, the loss read
back at each step, and a test and a checkpoint after each epoch. It is fp32, or else bf16 and channels-last.
Frozen features need no transform, so their DataLoader has no workers.
"""

import itertools
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from bench.backbones import build_backbone
from bench.backbones.small import Head
from bench.frozen.bank import standardise
from bench.methods import Batch, Epoch, Task
from bench.runs.launch import Run

POLICIES = {
    "autoaugment-cifar10": [transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)],
    "autoaugment-imagenet": [transforms.AutoAugment(transforms.AutoAugmentPolicy.IMAGENET)],
    "randaugment": [transforms.RandAugment(num_ops=2, magnitude=9)],
    "none": [],
}
TEST_BATCH = 128


class PilViews(Dataset):
    """A key is a split, a row and the views wanted, so that one set of workers serves every pass."""

    def __init__(self, run: Run) -> None:
        card, data = run.data.card, run.config.data
        self.splits = {"train": run.data.train, "test": run.data.test}
        resize = [transforms.Resize(card.resize)] if card.resize else []
        centre = [transforms.CenterCrop(card.image_size)] if card.resize else []
        weak = [*resize, transforms.RandomCrop(card.image_size, data.pad), transforms.RandomHorizontalFlip()]
        steps = {"plain": resize + centre, "weak": weak, "strong": weak + POLICIES[run.config.train.strong]}
        finish = [transforms.ToTensor(), transforms.Normalize(card.mean, card.std)]
        self.views = {name: transforms.Compose(first + finish) for name, first in steps.items()}

    def __getitem__(self, key: tuple[str, int, tuple[str, ...]]) -> tuple:
        name, row, views = key
        images, labels = self.splits[name].images, self.splits[name].labels
        in_memory = isinstance(images, np.ndarray)
        image = Image.fromarray(images[row]) if in_memory else Image.open(images.paths[row]).convert("RGB")
        return [self.views[view](image) for view in views], labels[row], row


class FeatureViews(Dataset):
    """The same keys, for features that were cached and standardised beforehand."""

    def __init__(self, run: Run) -> None:
        self.splits = {"train": run.data.train, "test": run.data.test}
        self.values = {name: standardise(torch.tensor(s.images.values)) for name, s in self.splits.items()}

    def __getitem__(self, key: tuple[str, int, tuple[str, ...]]) -> tuple:
        name, row, views = key
        choices, labels = self.splits[name].images.choices, self.splits[name].labels
        return [self.values[name][random.choice(choices[view]), row] for view in views], labels[row], row


class Net(torch.nn.Module):
    def __init__(self, backbone: torch.nn.Module, bf16: bool) -> None:
        super().__init__()
        self.bf16, self.layout = bf16, torch.channels_last if bf16 else torch.contiguous_format
        self.backbone = backbone.to(memory_format=self.layout)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bf16):
            images = images.contiguous(memory_format=self.layout) if images.ndim == 4 else images
            return self.backbone(images).float()


class UsualLoop:
    def __init__(self, run: Run, device: torch.device, bf16: bool) -> None:
        torch.backends.cudnn.benchmark = True
        self.run, self.device, self.keys = run, device, []
        train, frozen, card = run.config.train, run.config.frozen, run.data.card

        class WithPlainSgd(run.config.entry.cls):
            def optimizer(self, parameters):
                return torch.optim.SGD(parameters, train.lr, train.momentum, weight_decay=train.weight_decay)

        def network() -> Net:
            if frozen:
                backbone = Head(run.data.train.images.values.shape[2], frozen.hidden, len(card.classes))
            else:
                backbone = build_backbone(train.backbone, len(card.classes), card.image_size)
            return Net(backbone, bf16).to(device)

        task = Task(torch.tensor(run.data.train.labels, device=device), len(card.classes), train, network)
        self.method = WithPlainSgd(run.config.settings, task).to(device)
        workers = {
            "num_workers": min(os.cpu_count() or 1, 8),
            "persistent_workers": True,
            "multiprocessing_context": "fork" if sys.platform == "linux" else None,
        }
        self.loader = DataLoader(
            FeatureViews(run) if frozen else PilViews(run),
            batch_sampler=self.keys,
            pin_memory=device.type == "cuda",
            **{} if frozen else workers,
        )

    def epochs(self, folder: Path) -> Iterator[int]:
        """Train, pausing after each epoch with the number of samples that it trained on."""
        train, rng = self.run.config.train, np.random.default_rng(0)
        schedule = [(stage, index) for stage in self.method.stages() for index in range(stage.epochs)]
        for number, (stage, index) in enumerate(schedule):
            epoch = Epoch(number, train.epochs, index, stage.epochs, rng, self.predict)
            samples = sum(self.play(turn, epoch) for turn in stage.turns)
            predicted = self.predict(self.method.predict, split="test").argmax(1).cpu().numpy()
            accuracy = float((predicted == self.run.data.test.labels).mean())
            optimizers = [optimizer.state_dict() for turn in stage.turns for optimizer in turn.optimizers]
            torch.save([self.method.state_dict(), optimizers, accuracy], folder / "checkpoint.pt")
            yield samples

    def play(self, turn, epoch: Epoch) -> int:
        train = self.run.config.train
        samples = turn.before(epoch)
        rows = torch.arange(len(self.method.labels)) if samples is None else samples.cpu()
        if rows.ndim == 1:
            rows = rows[torch.randperm(len(rows))].split(turn.batch_size or train.batch_size)
        for group in itertools.chain.from_iterable(optimizer.param_groups for optimizer in turn.optimizers):
            group["lr"] = train.lr * (turn.rate(epoch) if turn.rate else self.method.rate(epoch.progress))
        for views, labels, index in self.batches("train", rows, turn.views):
            draws = {name: torch.tensor(value) for name, value in turn.draw(epoch, len(index)).items()}
            draws = {k: (v.float() if v.is_floating_point() else v).to(self.device) for k, v in draws.items()}
            batch = Batch(tuple(views), labels, index, draws)
            loss = turn.loss(batch)
            self.method.zero_grad()
            loss.backward()
            for optimizer in turn.optimizers:
                optimizer.step()
            turn.after_step(batch)
            loss.item()
        return sum(map(len, rows))

    @torch.no_grad()
    def predict(self, function, samples=None, view="plain", split="train") -> torch.Tensor:
        rows = torch.arange(len(self.loader.dataset.splits[split].labels)) if samples is None else samples
        self.method.eval()
        outputs = [function(views[0]) for views, _, _ in self.batches(split, rows.split(TEST_BATCH), (view,))]
        self.method.train()
        return torch.cat(outputs)

    def batches(self, split: str, batches, views: tuple[str, ...]) -> Iterator[tuple]:
        self.keys[:] = [[(split, row, views) for row in rows.tolist()] for rows in batches]
        for images, *rest in self.loader:
            labels, index, *images = (
                tensor.to(self.device, non_blocking=True) for tensor in (*rest, *images)
            )
            yield images, labels, index
