"""The one training loop. It can stop after any step, and go on from there exactly."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from bench.backbones import build_network
from bench.backbones.network import Network, counting_passes
from bench.config import RunConfig
from bench.datasets.prepare import RunData
from bench.datasets.views import Views
from bench.errors import BenchError, Diverged
from bench.frozen.bank import Frozen
from bench.methods import Epoch, Method, Stage, Task
from bench.seeding import stream
from bench.training.feed import Feed, Plan, Position
from bench.training.hardware import Hardware
from bench.training.sources import Source
from bench.training.step import Recorder, Step

EXPLODED = 1e6  # a mean loss above this has diverged, though it is still a number


@dataclass
class Cursor:
    """Where training stands, and the sums of the epoch in progress."""

    epoch: int = 0
    turn: int = 0
    step: int = 0
    plan: dict[str, Any] | None = None  # of the turn in progress
    samples: int = 0
    passes: float = 0
    seconds: float = 0
    loss_sum: Tensor = field(default_factory=lambda: torch.zeros(()))


@dataclass(frozen=True)
class Work:
    passes: float  # forward passes of one image
    typical: bool = True  # false if its time went into set-up


class Trainer:
    """Builds a method and trains it."""

    def __init__(
        self,
        method_class: type[Method],
        config: RunConfig,
        data: RunData,
        hardware: Hardware,
        recorder: Recorder | None = None,
    ) -> None:
        self.config, self.hardware = config, hardware
        views = Views(config.data.pad, config.data.flip, config.train.strong)
        self.feed = Feed(data, views, config.seed, hardware.device)
        self.on_predict: Callable[[Work], None] = lambda work: None  # called throughout a prediction pass
        self.resumable = True  # false while a method prepares a turn

        train, card, frozen = config.train, data.card, config.frozen
        classes, side = len(card.classes), card.image_size
        shape = (cast(Frozen, self.feed.images).width,) if frozen else (3, side, side)

        def network() -> Network:
            return build_network(train, frozen, classes, shape, hardware.bf16).to(hardware.device)

        hardware.seed(self._seed("start"))
        task = Task(self.feed.labels.clone(), classes, train, network, balanced=not card.own, shape=shape)
        self.method = method_class(config.settings, task).to(hardware.device)
        self.stages = self.method.stages()
        if (total := sum(stage.epochs for stage in self.stages)) != config.train.epochs:
            raise BenchError(f"{config.method}'s stages last {total} epochs, not train.epochs: correct them.")
        self.schedule = [(stage, index) for stage in self.stages for index in range(stage.epochs)]
        turns = [turn for stage in self.stages for turn in stage.turns]
        self.optimizers = list(dict.fromkeys(optimizer for turn in turns for optimizer in turn.optimizers))
        self._make_step = partial(Step, self.method, normalise=self.feed.normalise, recorder=recorder)
        self.steps: dict[int, Step] = {}
        self.cursor = Cursor()

    @property
    def stage(self) -> Stage:
        return self.schedule[self.cursor.epoch][0]

    def train(self) -> Iterator[Work]:
        """Train to the end of the run without measuring, pausing after each step."""
        while self.cursor.epoch < self.config.train.epochs:
            yield from self.train_epoch()
            self.next_epoch()

    def train_epoch(self) -> Iterator[Work]:
        """Train to the end of the epoch, pausing after each step."""
        cursor = self.cursor
        stage, stage_index = self.schedule[cursor.epoch]
        cursor.loss_sum = cursor.loss_sum.to(self.hardware.device)
        # A recording holds device memory, so only this stage's steps are kept.
        self.steps = {id(t): self.steps.get(id(t)) or self._make_step(t) for t in stage.turns}
        clock = time.perf_counter()
        while cursor.turn < len(stage.turns):
            turn, position = stage.turns[cursor.turn], (cursor.epoch, cursor.turn)
            epoch = self.epoch(stage, stage_index, position)
            seed = self._seed("dropout", *position)
            self.method.train()
            if cursor.plan is None:
                self.hardware.seed(seed)
                self.resumable = False
                with counting_passes() as passes:
                    samples = turn.before(epoch)
                self.resumable = True
                cursor.passes += sum(passes)
                batch_size = turn.batch_size or self.config.train.batch_size
                cursor.plan = asdict(self.feed.plan(samples, batch_size, position))
            plan = Plan(cursor.plan["order"].to(self.hardware.device), cursor.plan["batch_size"])
            step = self.steps[id(turn)]
            step.begin_epoch(turn.rate(epoch) if turn.rate else self.method.rate(epoch.progress))
            for batch in self.feed.batches(turn, plan, epoch, position, cursor.step):
                cursor.step += 1
                self.hardware.seed(seed + cursor.step)
                size, set_ups = len(batch.index), step.set_ups
                cursor.loss_sum.add_(step(batch, full_size=size == plan.batch_size), alpha=size)
                cursor.samples += size
                work = Work(size * (step.passes_per_sample or 0), typical=step.set_ups == set_ups)
                cursor.passes += work.passes
                cursor.seconds += time.perf_counter() - clock
                yield work
                clock = time.perf_counter()
            cursor.turn, cursor.step, cursor.plan = cursor.turn + 1, 0, None
        self.mean_loss()  # waits for the device
        cursor.seconds += time.perf_counter() - clock

    def next_epoch(self) -> None:
        self.cursor = Cursor(self.cursor.epoch + 1)

    def mean_loss(self) -> float:
        """Of the epoch so far. This reads a value back, and is where divergence is noticed."""
        loss = float(self.cursor.loss_sum) / max(self.cursor.samples, 1)
        if not abs(loss) < EXPLODED:
            raise self.diverged(f"The loss became {loss:.3g}")
        return loss

    def diverged(self, symptom: str) -> Diverged:
        epoch = min(self.cursor.epoch + 1, self.config.train.epochs)
        return Diverged(
            f"{symptom} in epoch {epoch}, so the run has no result. "
            f"Try a lower learning rate: --set train.lr={self.config.train.lr / 10:g}."
        )

    @torch.no_grad()
    def predict(
        self,
        function: Callable[[Tensor], Tensor],
        samples: Tensor | None = None,
        view: str = "plain",
        *,
        images: Source | None = None,
        position: Position = (),
    ) -> Tensor:
        """`function` of `images[samples]`, by default the training images, in evaluation mode."""
        self.method.eval()
        outputs = []
        for piece in self.feed.slices(
            self.feed.images if images is None else images, samples, view, position
        ):
            outputs.append(function(piece))
            self.on_predict(Work(len(piece)))
        self.method.train()
        return torch.cat(outputs)

    def state_dict(self) -> dict[str, Any]:
        return {
            "cursor": asdict(self.cursor),
            "method": self.method.state_dict(),
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self.optimizers],
            "groups": [[_tunables(group) for group in o.param_groups] for o in self.optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.cursor = Cursor(**state["cursor"])
        self.method.load_state_dict(state["method"])
        for optimizer, saved, groups in zip(
            self.optimizers, state["optimizers"], state["groups"], strict=True
        ):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved})
            for group, tunables in zip(optimizer.param_groups, groups, strict=True):
                group.update(tunables)

    def epoch(self, stage: Stage, stage_index: int, position: Position) -> Epoch:
        calls = itertools.count()

        def predict(
            function: Callable[[Tensor], Tensor], samples: Tensor | None = None, view: str = "plain"
        ) -> Tensor:
            return self.predict(function, samples, view, position=(*position, next(calls)))

        rng = stream(self.config.seed, "epoch", *position)
        return Epoch(self.cursor.epoch, self.config.train.epochs, stage_index, stage.epochs, rng, predict)

    def _seed(self, *position: str | int) -> int:
        return int(stream(self.config.seed, *position).integers(2**62))


def _tunables(group: dict[str, Any]) -> dict[str, Any]:
    """What a method may change in an optimiser as a stage starts."""
    return {key: group[key] for key in ("betas", "momentum", "weight_decay") if key in group}
