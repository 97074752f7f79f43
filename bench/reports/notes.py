"""What a reader must know about a table's scores: the marks on its rows, and the notes under it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from bench.errors import unknown
from bench.recipes import plug_in_recipe, read_recipe_file
from bench.reports.results import Run
from bench.reports.scores import Score

SPREAD = "mean ± sample deviation over n seeds"
NOISY = "accuracy (%) against noisy held-out labels"
MEANINGS = {
    "acc_last": "test accuracy (%) at the last epoch",
    "acc_last10": "test accuracy (%) over the last ten epochs",
    "acc_best": "test accuracy (%) at the best epoch, which is chosen on the test set",
    "acc_val_last": "validation accuracy (%) at the last epoch",
    "acc_val_best": "validation accuracy (%) at the best epoch",
    "acc_val_selected": "test accuracy (%) at the epoch chosen on the validation set",
    "acc_top5_last": "top-5 test accuracy (%) at the last epoch",
    "acc_ilsvrc_last": "accuracy (%) on ILSVRC12 at the last epoch",
    "acc_ilsvrc_top5_last": "top-5 accuracy (%) on ILSVRC12 at the last epoch",
    "detection_auroc": "AUROC of the method's ranking of wrong labels",
}


def check_measure(measure: str) -> str:
    if measure not in MEANINGS:
        raise unknown("measure", measure, MEANINGS, f"A table can show {', '.join(MEANINGS)}.")
    return measure


def measure_note(measure: str, scores: Iterable[Score]) -> str:
    """An accuracy against noisy labels is never called a test or validation accuracy."""
    meaning, runs = MEANINGS[measure], [run for score in scores for run in score.done]
    split, _, moment = meaning.partition(" accuracy (%)")
    noisy = [run for run in runs if split in ("test", "validation") and getattr(run, f"noisy_{split}_labels")]
    if noisy and len(noisy) == len(runs):
        return f"Measured: {NOISY}{moment}; {SPREAD}."
    some = f" On {_each(run.dataset for run in noisy)}, that is {NOISY}." if noisy else ""
    return f"Measured: {meaning}; {SPREAD}.{some}"


def marks(scores: Sequence[Score]) -> str:
    """What follows the name of a row with these scores. `score_notes` explains it."""
    return " (adapted)" * any(map(_substitutes, scores)) + " †" * any(map(_needs, scores))


def score_notes(scores: Iterable[Score]) -> list[str]:
    scores = [score for score in scores if score.runs]
    runs = {run.run_id: run for score in scores for run in score.runs}
    notes = [f"† {names}: needs {what}." for what, names in _methods_by(_needs, scores)]
    notes += [
        f"Adapted to frozen features, {names}: {how}." for how, names in _methods_by(_substitutes, scores)
    ]
    if any(run.state != "done" and not run.shipped for run in runs.values()):
        notes.append("For why a run failed or is unfinished: bench status")
    if borrowed := [run for run in runs.values() if run.status_before_changes == "borrowed"]:
        named = _each(f"{run.method} on {run.dataset} {run.noise}" for run in borrowed)
        notes.append(f"Recipes borrowed from another dataset or noise: {named}.")
    if older := {run.run_id for score in scores for run in score.candidates} - runs.keys():
        notes.append(f"Runs left out because their cell has a newer version: {len(older)}.")
    if shipped := [run for run in runs.values() if run.shipped]:
        machines = _each((f"{run.device}, {run.precision}, threads: {run.threads}" for run in shipped), "; ")
        commits = _each(run.commit or "unknown" for run in shipped)
        notes.append(f"These results ship with noisybench. Hardware: {machines}. Commits: {commits}.")
    return notes


def compute_notes(runs: list[Run]) -> list[str]:
    hours, devices = sum(run.train_seconds for run in runs) / 3600, _each(str(run.device) for run in runs)
    note = (
        "Compute is the mean for one run: passes of one image through a network in training, a backward "
        f"pass counting as two, and training time. In all, {hours:,.2f} hours on {devices}."
    )
    return [note] if runs else []


def _substitutes(score: Score) -> str:
    return score.runs[0].substitutes if score.runs else ""


def _needs(score: Score) -> str:
    """As its recipe says. A plug-in's recipe may be out of reach, but its record shows a noise rate."""
    if not score.runs:
        return ""
    if not score.cell.plug_in:
        return _shipped_needs(score.cell.method, score.runs[0].protocol)
    file = Path(score.cell.method)
    declared = file.is_absolute() and plug_in_recipe(file.with_suffix(".toml")).get("needs")
    return declared or "the noise rate" * ("method.noise_rate" in score.runs[0].settings)


@cache
def _shipped_needs(method: str, protocol: str) -> str:
    file = read_recipe_file(method)
    return file.get("short", {}).get(protocol, {}).get("needs", file.get("needs", ""))


def _methods_by(remark: Callable[[Score], str], scores: list[Score]) -> list[tuple[str, str]]:
    methods = defaultdict(list)
    for score in scores:
        methods[remark(score)].append(score.cell.method_name)
    return sorted((text, _each(names)) for text, names in methods.items() if text)


def _each(texts: Iterable[str], separator: str = ", ") -> str:
    return separator.join(sorted(set(texts)))
