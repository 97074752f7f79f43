"""What an audit finds, from a user's images or from a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bench.datasets import store
from bench.datasets.files import ImageFiles, Images
from bench.errors import BenchError
from bench.frozen.encoder import Encoder, default_size
from bench.runs.record import Record

COLUMNS = ["path", "label", "suggested", "score", "flagged"]
MOST_CLASSES = 3000
UNRELIABLE = (
    "Nothing is flagged, as the images do not predict these labels clearly better than chance. There may be "
    "too few of them, or another --backbone may suit them."
)


@dataclass(frozen=True, eq=False)
class Findings:
    title: str
    table: pd.DataFrame  # COLUMNS, most suspect first; the index is each label's row in `images`
    noise_rate: float | None
    explanation: str  # a sentence on where the scores come from
    images: Images | None
    skipped: Sequence[tuple[str, str]] = ()
    warning: str = ""
    estimate: str = "About {:.1%} are wrong."

    @cached_property
    def flagged(self) -> pd.DataFrame:
        return self.table[self.table.flagged]

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """The number of flagged `images` for each `label` and `suggested` class, the largest first."""
        pairs = self.flagged.groupby(["label", "suggested"]).size().reset_index(name="images")
        return pairs.sort_values("images", ascending=False, kind="stable", ignore_index=True)

    @property
    def headline(self) -> str:
        counted = f"Flagged {len(self.flagged):,} of {len(self.table):,} labels."
        return counted if self.noise_rate is None else f"{counted} {self.estimate.format(self.noise_rate)}"


def of_data(path: Path, backbone: str, device: str, precision: str, quiet: bool) -> Findings:
    """Audit every labelled image at `path`, whatever its split."""
    from bench.auditing.detector import detect
    from bench.frozen.features import embed
    from bench.training.hardware import choose_hardware

    hardware = choose_hardware(device, precision)
    dataset = store.load(path)
    card = dataset.card
    if len(card.classes) > MOST_CLASSES:
        raise BenchError(
            f"{path} has {len(card.classes):,} classes, and an audit takes up to {MOST_CLASSES:,}. "
            "Audit it in groups of related classes."
        )
    splits = [split for split in (dataset.train, dataset.validation, dataset.test) if split]
    images, labels = _join([split.images for split in splits]), np.hstack([split.labels for split in splits])
    encoder = Encoder(backbone, default_size(card.image_size))
    verdicts = detect(embed(images, encoder, hardware, quiet=quiet), labels)
    suggested = np.where(verdicts.flagged, verdicts.rival, labels)
    return Findings(
        card.title,
        _rank(images.names, labels, suggested, verdicts.score, card.classes),
        float(verdicts.score.mean()) if verdicts.reliable else None,
        f"A score is the estimated probability that the label is wrong, from the features of {backbone}.",
        images,
        dataset.skipped,
        "" if verdicts.reliable else UNRELIABLE,
    )


def of_run(record: Record) -> Findings:
    """Rank a run's training labels by its method's suspicion, and flag those that its model contradicts."""
    config, path = record.read("config.json") or {}, record.folder / "samples.parquet"
    try:
        samples = pd.read_parquet(path)
        rows, labels, suggested, scores = (
            samples[name].to_numpy() for name in ("sample", "label", "suggested", "suspicion")
        )
    except (OSError, ValueError, KeyError):
        raise BenchError(
            f"{path} is missing or damaged. Move the run's folder away and train again."
        ) from None
    names = samples["path"].to_numpy() if "path" in samples else np.array([f"train/{row}" for row in rows])
    table = _rank(names, labels, suggested, scores, config["classes"])
    images = _images_of(config, rows, names)
    return Findings(
        record.folder.name,
        table,
        float(table.flagged.mean()),
        f"A score is the suspicion of the method {config['method']}, and a label is flagged where the final "
        "model predicts another class. A model that has memorised its labels flags too few.",
        images,
        list((record.read("skipped.json") or {}).items()),
        "" if images is not None else "The sheet has no pictures, as the run's images have moved or changed.",
        "That is {:.1%}, the model's own errors included. Audit the data's path for a better estimate.",
    )


def _images_of(config: dict, rows: np.ndarray, names: np.ndarray) -> Images | None:
    """A run's training images, if they are still here. Nothing is downloaded."""
    source = config.get("dataset_path", config["dataset"])
    try:
        dataset = store.load(source) if store.is_cached(source) else None
    except BenchError:
        return None
    if dataset is None:
        return None
    images = dataset.train.images
    if dataset.sha256 == config["dataset_sha256"]:
        return images[rows]
    if isinstance(images, ImageFiles):  # the user may have corrected a table's labels since
        places = {name: row for row, name in enumerate(images.names)}
        if all(name in places for name in names):
            return images[np.array([places[name] for name in names])]
    return None


def _rank(
    paths: np.ndarray, labels: np.ndarray, suggested: np.ndarray, scores: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    names = np.array(classes, object)
    columns = (paths, names[labels], names[suggested], scores.astype(float), suggested != labels)
    table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
    return table.sort_values(["score", "flagged"], ascending=False, kind="stable")


def _join(parts: list) -> ImageFiles:
    return ImageFiles(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(ImageFiles)))
