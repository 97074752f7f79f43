"""The arithmetic that each shipped sweep needs: python benchmarks/compute.py [SWEEP ...]

It counts the passes that each run's stages declare, times its backbone's operations. Nothing is trained.
"""

import os
import sys
import tempfile
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from bench.backbones import build_backbone
from bench.config import RunConfig
from bench.datasets.cards import load_card
from bench.methods.outline import outline
from bench.sweeps.grid import load_sweep, sweep_names
from bench.sweeps.plan import plan


@cache
def forward_flops(backbone: str, side: int) -> int:
    network = build_backbone(backbone, 10, side).eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, side, side))
    return counter.get_total_flops()


def run_flops(config: RunConfig) -> float:
    card, size = load_card(config.dataset), config.data.train_size
    passes = outline(config.entry.cls, config.settings, config.train, size, len(card.classes)).passes
    return passes * size * forward_flops(config.train.backbone, card.image_size)


def main() -> None:
    print("| Sweep | Runs | PFLOP |")
    for name in sys.argv[1:] or [name for name in sweep_names() if "table" in name or name == "equal"]:
        sweep = load_sweep(name)
        with tempfile.TemporaryDirectory() as empty:
            os.environ["BENCH_DATA"] = empty  # a partial copy in the cache would shrink the runs
            runs, seeds = plan(sweep.shrunk(seeds=[0]), fetch=False), len(sweep.seeds)
        total = seeds * sum(run_flops(run.config) for run in runs)
        print(f"| `{name}` | {seeds * len(runs)} | {total / 1e15:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
