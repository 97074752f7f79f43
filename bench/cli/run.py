"""`bench run`"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import bench
from bench.cli.options import Commands, add_hardware_options, add_recipe_options, parse_settings


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "run",
        help="train one method",
        description="Train one method. The same command resumes an unfinished run, or reports a result.",
    )
    parser.add_argument(
        "--method", default="carol", help="a name from `bench list methods` (default: carol), or a .py file"
    )
    parser.add_argument(
        "--dataset",
        default="cifar10",
        help="a name from `bench list datasets` (default: cifar10), or your own folder or label table",
        metavar="NAME_OR_PATH",
    )
    parser.add_argument("--noise", default="none", help="such as sym80; see `bench list noise`")
    parser.add_argument(
        "--protocol",
        help="see `bench list protocols`; default: frozen for your own data, equal for a plug-in, else paper",
    )
    parser.add_argument("--seed", type=int, default=0)
    add_recipe_options(parser)
    add_hardware_options(parser)
    parser.add_argument("--wandb", metavar="PROJECT", help="mirror the run in this W&B project")
    parser.add_argument("--dry-run", action="store_true", help="print the resolved config and train nothing")
    parser.add_argument("--json", action="store_true", help="print the summary as one line of JSON")
    parser.set_defaults(command=main)


def main(arguments: argparse.Namespace) -> None:
    names = ("method", "dataset", "noise", "protocol", "seed", "backbone", "epochs", "train_size")
    options = {name: getattr(arguments, name) for name in (*names, "device", "precision", "wandb", "dry_run")}
    result = bench.run(**options, settings=parse_settings(arguments.set))
    if arguments.json or arguments.dry_run:
        print(json.dumps(result, indent=None if arguments.json else 2))
        return
    print(*_accuracy(result), *_noise(result), f"Record: {result['run_dir']}", sep="\n")
    if source := result.get("pulled_from"):
        print(f"It was pulled from {source}, without weights. Delete that folder to train it here.")


def _accuracy(result: dict[str, Any]) -> Iterator[str]:
    noisy = "Accuracy against noisy held-out labels"
    if result["acc_last"] is not None:
        name = f"{noisy}:" if result.get("noisy_test_labels") else "Test accuracy"
        yield (
            f"{name} {result['acc_last']:.2f}% at the last epoch, {result['acc_last10']:.2f}% over "
            f"the last ten, {result['acc_best']:.2f}% at best (chosen on the test set)."
        )
    elif result["acc_val_last"] is not None:
        yield f"{noisy}: {result['acc_val_last']:.2f}% at the last epoch."
    else:
        yield "Nothing was held out, so there is no accuracy. For one, add --set data.validation=0.1."
    if result["acc_val_selected"] is not None:
        yield f"{result['acc_val_selected']:.2f}% at the epoch chosen on the validation set."
    if "acc_top5_last" in result:
        yield f"Top-5 accuracy {result['acc_top5_last']:.2f}% at the last epoch."
    if result.get("acc_ilsvrc_last") is not None:
        yield "On ILSVRC12: top-1 {acc_ilsvrc_last:.2f}%, top-5 {acc_ilsvrc_top5_last:.2f}%.".format(**result)


def _noise(result: dict[str, Any]) -> Iterator[str]:
    if (share := result["noise_realised"]) is not None:
        auroc = result["detection_auroc"]
        found = "" if auroc is None else f"; the method ranks them with AUROC {auroc:.3f}"
        wrong = "changed" if result.get("noisy_validation_labels") else "wrong"
        yield f"{share:.1%} of the training labels were {wrong}{found}."
