import pytest

from bench.config import resolve


def settings(method="carol", **request):
    return resolve(method, **request).to_json()["settings"]


@pytest.mark.parametrize(
    ("dataset", "noise", "expected"),
    [
        ("cifar10", "sym20", (0.3, 3.0, 2.5, 0.6)),
        ("cifar10", "sym50", (0.3, 3.0, 2.5, 0.6)),
        ("cifar10", "sym80", (0.3, 0.75, 0.1, 0.6)),
        ("cifar100", "sym20", (0.1, 3.5, 1.0, 0.6)),
        ("cifar100", "sym50", (0.1, 1.5, 0.3, 0.6)),
        ("cifar100", "sym80", (0.1, 0.5, 0.05, 0.2)),
        ("cifar100", "symx90", (0.1, 0.5, 0.05, 0.2)),
    ],
)
def test_carols_table_5(dataset, noise, expected):
    values = settings(dataset=dataset, noise=noise)
    assert tuple(values[f"method.{key}"] for key in ("tau", "gamma", "rho", "tau_s")) == expected


def test_the_default_is_the_papers_recipe():
    values = settings(noise="sym80")
    assert (values["train.backbone"], values["train.epochs"], values["train.lr"]) == (
        "preact_resnet18",
        350,
        0.02,
    )
    assert (values["data.train_size"], values["method.warmup"], values["method.teacher_decay"]) == (
        50000,
        30,
        0.99,
    )


@pytest.mark.parametrize(
    ("request_", "status", "changes"),
    [
        ({"noise": "sym80"}, "published", {}),
        ({"noise": "sym80", "settings": {"train.epochs": "350"}}, "published", {}),
        ({"noise": "sym80", "settings": {"train.trace_every": 1}}, "published", {"train.trace_every": 1}),
        ({"noise": "symx80"}, "borrowed", {}),
        ({"noise": "sym80", "protocol": "small"}, "adapted", {}),
        ({"noise": "sym80", "dataset": "digits"}, "adapted", {}),
        ({"noise": "sym80", "available": 6000}, "adapted", {}),
        ({"noise": "sym80", "settings": {"method.cam": "false"}}, "adapted", {"method.cam": False}),
        ({"settings": {"data.validation": 0.05}}, "adapted", {"data.validation": 0.05}),
        (
            {"settings": {"train.epochs": 35, "method.warmup": 30}},
            "adapted",
            {"train.epochs": 35, "method.warmup": 30},
        ),
    ],
)
def test_a_config_says_how_far_it_is_from_the_paper(request_, status, changes):
    recipe = resolve("carol", **request_).recipe
    assert (recipe["status"], recipe["changes"]) == (status, changes)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"train.epochs": 175}, (15, 2, 0.98)),
        ({"data.train_size": 12512}, (30, 5, 0.960102)),  # 196 of 782 batches
        ({"train.epochs": 10}, (1, 0, 0.9)),
        ({"train.epochs": 1}, (0, 0, 0.9)),
        ({"train.epochs": 700}, (30, 5, 0.99)),
        ({"train.epochs": 10, "method.teacher_decay": 0.99, "method.warmup": 4}, (4, 0, 0.99)),
    ],
)
def test_schedules_shrink_with_the_run_unless_they_are_set(changes, expected):
    values = settings(settings=changes)
    assert tuple(values[f"method.{key}"] for key in ("warmup", "track_from", "teacher_decay")) == expected


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, (20, 256, 0.01)),
        ({"settings": {"data.train_size": 500}}, (60, 32, 0.01)),
        ({"dataset": "cifar100"}, (20, 256, 0.05)),
        ({"dataset": "tiny-imagenet"}, (20, 256, 0.05)),
    ],
)
def test_the_frozen_recipe_follows_the_samples_and_classes(request_, expected):
    values = settings(protocol="frozen", **request_)
    assert tuple(values[f"train.{key}"] for key in ("epochs", "batch_size", "lr")) == expected


def test_a_method_is_told_the_share_of_wrong_labels_that_a_name_implies():
    cases = [("cifar10", "sym50"), ("cifar10", "symx50"), ("cifar10", "asym40"), ("webvision", "none")]
    told = [settings("co-teaching", dataset=dataset, noise=noise) for dataset, noise in cases]
    assert [values["method.noise_rate"] for values in told] == [0.45, 0.5, 0.2, 0.2]
