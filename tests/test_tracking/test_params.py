import argparse
import dataclasses
import enum
import functools
import json

import numpy as np
import pytest
from omegaconf import OmegaConf

from tracking import TrackingError, runs, storage
from tracking._cli import app

pytestmark = pytest.mark.usefixtures("quick_runs")


class Optimizer(enum.Enum):
    ADAM = enum.auto()
    SGD = enum.auto()


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass(frozen=True)
class Model:
    width: int = 64
    optimizer: Optimizer = Optimizer.ADAM


@dataclasses.dataclass
class Config:
    model: Model = Model()
    lr: float = 0.1


def stored(params):
    return runs.info(runs.new_run(params=params))["params"]


def test_configs_become_dicts_wherever_they_are():
    expected = {"model": {"width": 64, "optimizer": "ADAM"}, "lr": 0.1}
    interpolated = OmegaConf.create({"model": {"width": 64, "optimizer": "ADAM"}, "lr": 0})
    interpolated.lr = "${oc.decode:'0.1'}"
    for config in (Config(), argparse.Namespace(model=Model(), lr=0.1), interpolated):
        assert stored(config) == expected and stored({"all": [config]}) == {"all": [expected]}
        with runs.update(run := runs.new_run()) as info:
            info["params"] = config
        assert runs.info(run)["params"] == expected


def test_omegaconf_is_resolved_or_refused_by_name():
    config = OmegaConf.create({"a": 2, "sizes": [1, "${a}"], "unset": "???"})
    assert repr(stored(config)) == "{'a': 2, 'sizes': [1, 2], 'unset': '???'}"
    for broken in ("${nowhere}", "${model.width}"):
        with pytest.raises(TrackingError, match=r"^Cannot resolve model.width .*unresolved.$"):
            stored(OmegaConf.create({"model": {"width": broken}}))


@pytest.mark.slow
def test_devices_dtypes_and_enums_become_names_that_filters_take():
    import torch

    params = {"device": torch.device("cuda:1"), "dtype": torch.bfloat16, "opt": Optimizer.SGD}
    params |= {"kind": np.float32, "layout": np.dtype("int8"), "level": Level.HIGH}
    names = ["cuda:1", "torch.bfloat16", "SGD", "float32", "int8", 3]
    assert list(stored(params).values()) == names
    runs.new_run()
    for key, value in params.items():
        assert len(runs.pandas(**{key: value})) == len(runs.pandas(**{key: [value]})) == 1
    with pytest.raises(TrackingError, match=r"state\['config'\], a Config"):
        storage.save_latest(-1, {"config": Config()})  # it would load as another type


def decay(start, seed):
    def schedule(left, power=2):
        return start * left**power + seed

    return schedule


def test_a_function_is_described_by_what_it_holds_but_text():
    inner, drops, key = functools.cache(decay(0.1, 0)), [30, 60], "hunter2xyz"
    args, config = argparse.Namespace(lr=0.5, seed=1, unread=2), {"floor": 3, "unread": 4}
    plain = decay(0.2, 0)

    def warm(x):
        return warm(plain(x)) if key else [drops, args.lr, args.seed, config["floor"]]

    text = stored({"f": warm, "g": inner})
    assert text["g"] == "schedule with power=2, start=0.1"
    assert text["f"].startswith(
        "warm with args.lr=0.5, config.floor=3, drops=[30, 60], "
        "plain=(schedule with power=2, start=0.2)"
    )
    assert key not in text["f"] and "unread" not in text["f"]


def test_held_text_arrays_dicts_and_objects_tell_functions_apart():
    class Schedule:
        def __init__(self, start):
            self.start = start

        def value(self):
            return self.start

    def hold(x):
        return lambda: x

    def log_in(password):
        return lambda: password

    def describe_all():
        held = ["cosine", "linear", np.array([1, 2]), np.array([1, 3]), {30: 0.1}, {40: 0.1}]
        methods = [Schedule(1).value, Schedule(2).value]
        functions = [*map(hold, held), *methods, *(np.vectorize(hold(x)) for x in (7, 8))]
        return stored({"f": functions})["f"]

    texts = describe_all()
    assert len(set(texts)) == 10 and texts == describe_all() and "cosine" not in texts[0]
    assert texts[6] == "value with self.start=1"
    with pytest.warns(UserWarning, match="secret"):
        assert stored({"f": log_in("hunter2xyz")})["f"].endswith("password=[redacted]")


def test_schedules_that_differ_are_stored_apart_and_their_seeds_are_not(python):
    code = """
from tracking import runs
for lr in (0.1, 0.2):
    for f in (lambda x: x * lr, lambda x: lr, lambda x, a=lr: a, lambda x: x / lr):
        runs.new_run(params={"f": f})
for f in (lambda x: 0.5, lambda x: 0.25, lambda: lambda: abs, lambda: lambda: max):
    runs.new_run(params={"f": f})
for f in (lambda x: x in {"a", "b", "c"}, lambda x: x in {"a", "b", "d"}):
    runs.new_run(params={"f": f})
"""
    python("-c", code), python("-c", f"\n\n{code}", fresh=True)
    counts = runs.pandas()["f"].value_counts()
    assert counts.tolist() == [2] * 14
    assert counts.index.str.fullmatch(r"<lambda \w{8}> with 0\.25").sum() == 1
    assert stored({"f": decay(0.1, 1)}) == stored({"f": decay(0.1, 2)})


@pytest.mark.slow
def test_classes_and_functions_become_names_that_filters_take():
    import torch

    adam = functools.partial(
        torch.optim.Adam, lr=0.1, betas=(0.9, 0.99), act=torch.nn.ELU, n=np.int8(3)
    )
    named = [
        (torch.nn.ReLU, "ReLU"),
        (Config, "Config"),
        (torch.relu, "relu"),
        (torch.nn.functional.gelu, "gelu"),
        (torch.nn.functional.max_pool2d, "max_pool2d"),  # which is nested, and renamed
        (np.tanh, "tanh"),
        (np.ndarray.sum, "sum"),
        (decay(np.float32(0.5), 7), "schedule with power=2, start=0.5"),
        (adam, "Adam(act=ELU, betas=[0.9, 0.99], lr=0.1, n=3)"),
        (functools.partial(max, "a", object(), {"b": None}), "max('a', object, {'b': None})"),
    ]
    for value, name in named:
        run = runs.new_run(params={"f": value, "policy": {"layers": [value]}})
        assert runs.info(run)["params"] == {"f": name, "policy": {"layers": [name]}}
        assert runs.pandas(f=value).index.tolist() == [run]
    with pytest.warns(UserWarning, match="secret"):
        assert "hunter2" not in stored({"f": functools.partial(print, password="hunter2xyz")})["f"]
    with pytest.raises(TrackingError, match="without pickling"):
        storage.save_latest(-1, {"f": torch.nn.ReLU})  # it would load as text


@pytest.mark.slow
def test_params_import_nothing(python):
    code = """
import dataclasses, sys
from tracking import runs
runs.new_run(params=dataclasses.make_dataclass("Config", ["a"])(frozenset([1])))
print({"torch", "omegaconf", "numpy"} & set(sys.modules), runs.info(-1)["params"])
"""
    assert python("-c", code, fresh=True).stdout == "set() {'a': {1}}\n"


def test_what_would_not_read_back_is_refused(root):
    loop = argparse.Namespace()
    loop.again = loop
    deep = []
    for _ in range(5000):
        deep = [deep]
    for value, complaint in [
        (loop, r"\['x'\]\['again'\].* contains itself"),
        (deep, "nested over 32 deep"),
        ({Model()}, "a Model as a key or a set's member"),
        ({(1, frozenset()): 1}, "a tuple as a key"),
        (object(), "without pickling"),
    ]:
        with pytest.raises(TrackingError, match=complaint):
            runs.new_run(params={"x": value})
    assert not root.exists()


def test_the_deepest_params_that_are_stored_read_back():
    value = 1
    for _ in range(30):
        value = {0: value}
    assert stored({"x": value}) == {"x": value}
    with pytest.raises(TrackingError, match="nested over 32 deep"):
        stored({"x": [value]})


def test_nested_params_get_typed_columns():
    small = runs.new_run(params={"model": {"width": 8, "head": {"bias": True}}, "job": {"n": 1}})
    large = runs.new_run(params=Config())
    clash = runs.new_run(params={"model": {"width": 1}, "model.width": 2})
    runs.new_run(params={"vocabulary": {str(i): i for i in range(1001)}})
    table = runs.pandas()
    assert table["model.width"].dropna().to_dict() == {small: 8, large: 64, clash: 2}
    assert table["params.model.width"][clash] == 1 and table["job.n"][small] == 1
    assert table["model.head.bias"].dtype == "boolean" and table["model"][clash] == {"width": 1}
    assert "vocabulary" in table and "vocabulary.0" not in table
    assert runs.pandas(**{"model.width": [8, 64], "model.optimizer": "A*"}).index.tolist() == [
        large
    ]


def test_ls_shows_the_nested_params_that_differ(capsys):
    for width in (8, 64):
        runs.new_run(params=Config(Model(width)))
    app(["ls"], standalone_mode=False)
    header = capsys.readouterr().out.splitlines()[0]
    assert header.split() == ["run", "_created", "status", "description", "model.width"]
    app(["ls", "--format", "json"], standalone_mode=False)
    rows = json.loads(capsys.readouterr().out)
    assert [(row["model.width"], row["model"]["width"]) for row in rows] == [(8, 8), (64, 64)]
