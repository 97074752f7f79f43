"""Time whole epochs against the field's usual loop: python benchmarks/training.py [CASE ...]

An epoch includes augmentation, selection, the test and checkpoints. Each side runs in a process of its own.
Its first epoch, which pays for set-up and compilation, is reported apart. The images are CIFAR-10's, enlarged
where a case needs it; a CPU takes fewer of them than a GPU. Frozen cases time the head, on random features.
"""

import argparse
import json
import math
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from compute import forward_flops
from memory import peak_bytes
from PIL import Image
from usual import UsualLoop

from bench.datasets import store
from bench.datasets.dataset import Split
from bench.datasets.files import find_images
from bench.frozen import bank
from bench.frozen.encoder import DEFAULT_BACKBONE
from bench.runs.launch import Run, bind, execute
from bench.runs.record import Record
from bench.training import measures
from bench.training.hardware import Hardware, choose_hardware

WIDTH = 384  # of the default frozen features

# Every epoch is one of the method's main stage, with as many steps on either side.
MAIN_STAGE = {
    "ce": {},
    "carol": {"method.warmup": 0},
    "rocl": {"method.warmup": 0, "method.episodes": 1, "method.subset_growth": 0, "method.subset": 0.5},
    "dividemix": {"method.warmup": 0, "train.budget": 1},
}


@dataclass(frozen=True)
class Case:
    method: str
    backbone: str
    side: int
    images: tuple[int, int]  # on a CPU, and on a GPU
    batch_size: int = 64
    protocol: str = "paper"


CASES = {
    "ce-32": Case("ce", "preact_resnet18", 32, (1280, 50_000)),
    "carol-32": Case("carol", "preact_resnet18", 32, (384, 50_000)),
    "rocl-32": Case("rocl", "resnet34", 32, (256, 50_000), batch_size=128),
    "dividemix-32": Case("dividemix", "preact_resnet18", 32, (256, 50_000)),
    "ce-64": Case("ce", "preact_resnet18", 64, (256, 20_000)),
    "carol-64": Case("carol", "preact_resnet18", 64, (64, 20_000)),
    "rocl-64": Case("rocl", "resnet34", 64, (64, 20_000), batch_size=128),
    "dividemix-64": Case("dividemix", "preact_resnet18", 64, (64, 20_000), batch_size=32),
    "ce-224": Case("ce", "resnet50", 224, (96, 6400), batch_size=32),
    "ce-448": Case("ce", "resnet50", 448, (32, 3200), batch_size=16),
    **{f"{method}-small": Case(method, "small_cnn", 32, (5000, 50_000)) for method in MAIN_STAGE},
    **{f"{m}-frozen": Case(m, DEFAULT_BACKBONE, 32, (50_000, 50_000), 256, "frozen") for m in MAIN_STAGE},
}


def prepared(case: Case, hardware: Hardware, epochs: int, folder: Path) -> Run:
    size = case.images[hardware.device.type == "cuda"]
    settings = {"train.backbone": case.backbone, "train.batch_size": case.batch_size, "train.epochs": epochs}
    settings |= {"data.train_size": size, **MAIN_STAGE[case.method]}
    settings |= {"data.pad": case.side // 8 if case.side <= 64 else 0}
    request = {"noise": "sym50", "protocol": case.protocol, "settings": settings}
    run = bind(case.method, store.load("cifar10"), request)
    os.environ |= {"BENCH_DATA": str(folder / "data"), "BENCH_RESULTS": str(folder / "runs")}
    measures.PROBE_SIZE = math.ceil(size / 25)  # the probe and the test set keep their shares of CIFAR-10
    splits = {"train": run.data.train, "test": run.data.test[np.arange(size // 5)]}
    splits = {name: enlarged(split, case.side, folder / name) for name, split in splits.items()}
    files = {"resize": case.side * 8 // 7 if case.side == 224 else case.side, "crop": "random"}
    card = replace(run.data.card, image_size=case.side, **files if case.side > 64 else {})
    return Run(run.config, replace(run.data, card=card, **splits))


def enlarged(split: Split, side: int, folder: Path) -> Split:
    """In memory up to 64 pixels; above that, JPEG files the size of a web photo."""
    if side <= 64:
        return Split(split.images.repeat(side // 32, 1).repeat(side // 32, 2), split.labels)
    folder.mkdir()
    for row, image in enumerate(split.images):
        Image.fromarray(image).resize((640, 480)).save(folder / f"{row:06}.jpg", quality=90)
    return Split(find_images(folder)[0], split.labels)


def random_features(images: np.ndarray, *_: object, **__: object) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((len(images), WIDTH), np.float32).astype(np.float16)


def time_side(side: str, case: Case, device: str, epochs: int) -> dict:
    hardware = choose_hardware(device)
    with tempfile.TemporaryDirectory() as name:
        run = prepared(case, hardware, epochs + 1, Path(name))
        bank.embed = random_features
        marks, passes = [time.perf_counter()], None
        if side == "noisybench":
            append = Record.append_metrics
            Record.append_metrics = lambda record, row: (
                append(record, row) or marks.append(time.perf_counter())
            )
            execute(run, hardware, quiet=True)
            tested = len(run.data.test.labels) + measures.PROBE_SIZE
            passes = run.record().metrics()[-1]["forward_passes"] + tested
        else:
            if run.config.frozen:
                run = replace(run, data=bank.with_features(run.data, run.config, hardware))
            loop = UsualLoop(run, hardware.device, bf16=side == "bf16")
            marks += [time.perf_counter() for _ in loop.epochs(Path(name))]
    first, *later = (end - start for start, end in pairwise(marks))
    on_gpu = hardware.device.type == "cuda"
    memory = torch.cuda.max_memory_allocated() if on_gpu else peak_bytes()
    return {"first": first, "epoch": float(np.mean(later)), "gigabytes": memory / 1e9, "passes": passes}


def matmul_peak(hardware: Hardware) -> float:
    """FLOP/s of a large matrix product, in the precision that the trainer uses."""
    size = 8192 if hardware.device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=hardware.device).to(
        torch.bfloat16 if hardware.bf16 else torch.float
    )
    times = []
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def compare(name: str, device: str, epochs: int, images: int | None) -> dict:
    case, hardware = CASES[name], choose_hardware(device)
    case = replace(case, images=(images, images)) if images else case
    sides = {}
    for side in ("usual", *["bf16"] * hardware.bf16, "noisybench"):  # emulated bf16 would be no fair baseline
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            sides[side] = process.submit(time_side, side, case, device, epochs).result()
    ours = sides["noisybench"]
    # `passes` overstates a head's work, as its input needs no gradient.
    share = None if case.protocol == "frozen" else share_of_peak(case, ours, hardware)
    return {"case": name, "hardware": hardware.describe(), "share_of_peak": share, **sides}


def share_of_peak(case: Case, ours: dict, hardware: Hardware) -> float:
    return ours["passes"] * forward_flops(case.backbone, case.side) / ours["epoch"] / matmul_peak(hardware)


def line(result: dict) -> str:
    ours, usual = result["noisybench"], result["usual"]
    ratios = [
        f"{result[side]['epoch'] / ours['epoch']:.2f}×" if side in result else ""
        for side in ("usual", "bf16")
    ]
    cells = [result["case"], f"{usual['epoch']:.1f}", f"{ours['epoch']:.1f}", *ratios]
    share = result["share_of_peak"]
    cells += ["" if share is None else f"{share:.0%}", f"{usual['first']:.1f}, {ours['first']:.1f}"]
    return "| " + " | ".join([*cells, f"{usual['gigabytes']:.1f}, {ours['gigabytes']:.1f}"]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--epochs", type=int, default=1, help="timed epochs, after the first")
    parser.add_argument("--images", type=int, help="in place of each case's own number")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", action="store_true", help="a line of JSON for each case")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    if not arguments.json:
        print(choose_hardware(arguments.device).describe())
        print("| Case | Usual, s | Ours, s | Ratio | Over bf16 | Of peak | First epoch, s | Memory, GB |")
    for name in arguments.cases or CASES:
        result = compare(name, arguments.device, arguments.epochs, arguments.images)
        print(json.dumps(result) if arguments.json else line(result), flush=True)


if __name__ == "__main__":
    main()
