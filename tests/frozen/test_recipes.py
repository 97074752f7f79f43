import pytest

from bench.config import resolve
from bench.recipes import method_names, read_recipe_file

NOISES = ("none", "sym20", "sym50", "sym90", "symx80", "asym40", "human-worst")


def frozen(size, **settings):
    return resolve("co-ldl", protocol="frozen", settings={"data.train_size": size, **settings})


@pytest.mark.parametrize(("size", "epochs", "lr", "warmup"), [(20_000, 40, 0.003, 4), (20_001, 20, 0.03, 5)])
def test_a_large_set_takes_fewer_epochs_and_the_methods_own_changes(size, epochs, lr, warmup):
    config = frozen(size)
    assert (config.train.epochs, config.train.lr, config.settings.warmup) == (epochs, lr, warmup)


def test_the_users_settings_go_on_top():
    assert frozen(50_000, **{"train.lr": 0.5}).train.lr == 0.5


@pytest.mark.parametrize("dataset", ["cifar10", "cifar100"])
def test_a_recipe_that_needs_nothing_is_the_same_under_every_noise(dataset):
    def distinct(method):
        noises = [noise for noise in NOISES if dataset == "cifar10" or noise != "human-worst"]
        return {repr(resolve(method, dataset=dataset, noise=n, protocol="frozen").settings) for n in noises}

    recipes = {name: read_recipe_file(name).get("short", {}).get("frozen", {}) for name in method_names()}
    unmarked = [name for name, recipe in recipes.items() if recipe.get("needs") == ""]
    assert "carol" in unmarked
    assert [name for name in unmarked if len(distinct(name)) > 1] == []
