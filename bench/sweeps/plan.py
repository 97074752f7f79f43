"""From a grid to its distinct runs, and what they need before they start."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from bench.backbones import build_backbone
from bench.config import RunConfig, resolve
from bench.datasets import human, store
from bench.datasets.cards import Card, load_card
from bench.datasets.prepare import prepare
from bench.errors import BenchError
from bench.frozen.bank import with_features
from bench.frozen.encoder import Encoder
from bench.methods.outline import outline
from bench.runs.identity import run_id
from bench.runs.launch import Run, bind
from bench.runs.record import Json
from bench.sweeps.cell import Cell
from bench.sweeps.grid import Sweep
from bench.training.hardware import Hardware


@dataclass(frozen=True)
class Planned:
    cell: Cell  # the first that needs this run
    card: Card
    config: RunConfig
    run_id: str | None = None  # it depends on the data's content, so it is unknown until that is here

    @property
    def label(self) -> str:
        return f"{self.cell.label or self.cell.method_name}, seed {self.config.seed}"


def plan(sweep: Sweep, fetch: bool) -> list[Planned]:
    """The sweep's runs, each once, seed by seed, so that a table fills before its error bars do.

    Every cell is checked before anything is downloaded. Without `fetch`, nothing is.
    """
    runs, card_of = [], cache(store.card_of)
    for cell in sweep.cells:
        with _about(cell):
            card = card_of(cell.dataset)
            asked: Json = cell.request(0) | {"dataset": card}  # own data is scanned once
            config = resolve(cell.method, **asked)
        runs += [Planned(cell, card, replace(config, seed=seed)) for seed in sweep.seeds]
    distinct: dict[str, Planned] = {}
    for run in sorted(_identified(runs, fetch), key=lambda run: sweep.seeds.index(run.config.seed)):
        distinct.setdefault(run.run_id or json.dumps(run.config.to_json()), run)
    return list(distinct.values())


def fetch_backbones(runs: Iterable[Planned]) -> None:
    """Build each network once: that downloads its weights, and shows that it suits the images."""
    networks, encoders = set(), set()
    for run in runs:
        train, frozen = run.config.train, run.config.frozen
        if frozen:
            encoders.add(Encoder(train.backbone, frozen.size))
        else:
            networks.add((train.backbone, len(run.card.classes), run.card.image_size, train.pretrained))
    for network in sorted(networks):
        build_backbone(*network)
    for encoder in encoders:
        encoder.build()


def feature_leads(runs: Iterable[Planned]) -> list[Planned]:
    """A few of the frozen runs which, between them, need all the features that any of them needs."""
    leads: dict[tuple[object, ...], Planned] = {}
    views: dict[str, frozenset[str]] = {}
    for run in (run for run in runs if run.config.frozen):
        config, label = run.config, run.cell.label
        data, train = config.data, config.train
        if label not in views:
            classes = len(run.card.classes)
            views[label] = outline(config.entry.cls, config.settings, train, data.train_size, classes).views
        subset = config.seed if data.train_size < run.card.train_size else None
        strong = train.strong if "strong" in views[label] else None
        leads.setdefault((run.cell.dataset, data, subset, train.backbone, config.frozen, strong), run)
    return list(leads.values())


def encode_features(runs: Iterable[Planned], hardware: Hardware, quiet: bool) -> None:
    """Fill the feature cache for the frozen runs. The encoder is loaded only if something is lacking."""
    load = lru_cache(1)(store.load)
    for run in feature_leads(runs):
        config = run.config
        data = prepare(load(run.cell.dataset), config.noise, config.seed, config.data)
        with_features(data, config, hardware, quiet)


def _identified(runs: list[Planned], fetch: bool) -> list[Planned]:
    """The runs with their ids. Those that share their data go in a row, so that it is prepared once."""
    load, is_here, prepared = lru_cache(1)(store.load), cache(_is_here), lru_cache(1)(prepare)
    identified = list(runs)
    for index, run in sorted(enumerate(runs), key=lambda entry: _data_key(entry[1])):
        cell, config = run.cell, run.config
        if fetch or cell.own_data or is_here(cell.dataset, config.noise):
            dataset = load(cell.dataset)
            with _about(cell):
                if dataset.complete:
                    bound = Run(config, prepared(dataset, config.noise, config.seed, config.data))
                else:  # its size changes the config
                    bound = bind(cell.method, dataset, cell.request(config.seed))
            identified[index] = replace(run, config=bound.config, run_id=run_id(bound.identity))
    return identified


def _data_key(run: Planned) -> tuple[str, str, int, str]:
    return run.cell.dataset, run.config.noise, run.config.seed, str(run.config.data)


def _is_here(dataset: str, noise: str) -> bool:
    card = load_card(dataset)
    has_labels = noise not in card.human_sets or human.location(card).exists()
    return has_labels and store.is_cached(card.name)


@contextmanager
def _about(cell: Cell) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise BenchError(f"In cell {cell.label or cell.method_name!r}: {error}") from None
