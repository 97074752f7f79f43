import pytest

from bench.config import resolve


def frozen(size, **settings):
    return resolve("co-ldl", protocol="frozen", settings={"data.train_size": size, **settings})


@pytest.mark.parametrize(("size", "epochs", "lr", "warmup"), [(20_000, 40, 0.003, 4), (20_001, 20, 0.03, 5)])
def test_a_large_set_takes_fewer_epochs_and_the_methods_own_changes(size, epochs, lr, warmup):
    config = frozen(size)
    assert (config.train.epochs, config.train.lr, config.settings.warmup) == (epochs, lr, warmup)


def test_the_users_settings_go_on_top():
    assert frozen(50_000, **{"train.lr": 0.5}).train.lr == 0.5
