import json
import mmap
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import anatomy_of, changed, convnet, fails, stripes, train
from keras import layers

from elastic_keras import ElasticError, ElasticWarning, cli, finetune
from elastic_keras.common.units import parse_size
from elastic_keras.device import memory
from elastic_keras.features import cache
from elastic_keras.graph import footprint
from elastic_keras.graph.cuts import Sections
from elastic_keras.planning import profiles
from elastic_keras.profiling import profiler
from elastic_keras.profiling.pieces import boundaries

IN_USE = 10**9


@pytest.fixture
def steady(monkeypatch):
    """The process uses a fixed amount, so that a limit leaves an exact room."""
    monkeypatch.setattr(memory, "used", lambda: IN_USE)
    monkeypatch.setattr(memory, "available", lambda: 10**10)
    monkeypatch.setattr(cache, "_MOST_MEMORY", 0)


@pytest.mark.parametrize(
    ("text", "size"), [("1.5GB", 1.5e9), ("800 mb", 8e8), ("2GiB", 2**31), ("512m", 2**29)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["1500", "0GB", "-1GB", "GB", "1.5 litres", "nanGB"])
def test_bad_sizes(text):
    with pytest.raises(ElasticError, match=r"such as 1\.5GB"):
        parse_size(text)


@pytest.mark.parametrize(
    ("line", "mount", "limit", "stat"),
    [
        ("0::/outer/inner", "sys/fs/cgroup", "memory.max", "anon 3000\nfile 9000\nshmem 1000"),
        (
            "4:memory:/outer/inner",
            "sys/fs/cgroup/memory",
            "memory.limit_in_bytes",
            "total_cache 9000\ntotal_rss 3000\ntotal_shmem 1000",
        ),
    ],
)
def test_the_tightest_control_group_counts_and_its_file_cache_does_not(tmp_path, line, mount, limit, stat):
    files = {
        "proc/self/cgroup": f"7:cpu,cpuacct:/other\n{line}\n",
        f"{mount}/outer/inner/{limit}": "max",
        f"{mount}/outer/{limit}": "10000",
        f"{mount}/outer/memory.stat": stat,
        f"{mount}/other/{limit}": "1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.available(tmp_path) == 6000


def test_pages_of_a_mapped_file_do_not_count_as_used(tmp_path):
    size, start = 2**27, memory.used()
    mapped = np.memmap(tmp_path / "file", np.uint8, "w+", shape=size)
    mapped[:] = 1
    assert memory.used() - start < size / 2
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as own:
        own[::4096] = b"1" * (size // 4096)
        assert memory.used() - start > size / 2


def test_the_footprint_counts_what_each_depth_keeps():
    model = keras.Sequential(
        [keras.Input((5,)), layers.Dense(7, "relu"), layers.Dense(11, "relu"), layers.Dense(2)]
    )
    found = anatomy_of(model, batch_size=3).footprint
    assert found.sizes.tolist() == [4 * n for n in (2, 22, 11, 77, 7, 35)]
    # A kernel's gradient needs its layer's input, and a bias's needs nothing.
    assert found.held.tolist() == [4 * 3 * n for n in (0, 11, 11, 18, 18, 23)]


def test_without_a_stated_limit_a_shortage_only_warns(steady):
    with pytest.warns(ElasticWarning, match="21.00GB of memory, and 11.00GB is available"):
        memory.Limit().require(2 * 10**10, "This", "do less")


def test_a_limit_keeps_the_fast_recipe_to_the_tensors_that_fit(steady, instant_profile):
    model = convnet()
    anatomy, before = anatomy_of(model, 32), model.get_weights()
    limit = IN_USE + int(anatomy.footprint.by_depth[3])
    profiler.Profiler().obtain(anatomy, 4)
    finetune(model, stripes(300), budget="1h", learning_rate=0.02, memory_limit=limit, verbose=False)
    assert changed(before, model) == {tensor.path for tensor in anatomy.tensors[:4]}


@pytest.mark.slow
def test_a_limit_bounds_the_paper_recipes_selections_and_refuses_full_training(steady, small, capsys):
    room = anatomy_of(keras.models.load_model("own.keras"), 8).footprint.by_depth[3]
    flags = [*small, "--recipe", "paper", "--num_epochs", 1, "--rho", 0.95]
    limit = ["--memory_limit", f"{(IN_USE + room + 1) / 1000}kB"]
    train(*flags, "--out", "free")
    train(*flags, *limit, "--out", "held")
    free, held = (json.loads(Path(run, "result.json").read_text())["selections"] for run in ("free", "held"))
    assert max(free[0]["positions"]) > 3 >= max(held[0]["positions"]) > 1
    error = fails(capsys, cli.main, "train", *flags, *limit, "--train_type", "full_training")
    assert "needs about 1.0" in error and "use the fast recipe" in error


def test_a_limit_below_one_pass_is_refused(small, capsys):
    assert "the limit is 50MB" in fails(capsys, cli.main, "train", *small, "--memory_limit", "50MB")


@pytest.mark.slow
def test_a_step_that_does_not_fit_is_profiled_in_pieces_and_marked(steady, monkeypatch, tmp_path):
    monkeypatch.setattr(footprint, "_TRACE_BYTES", 0)
    model = convnet(size=32)
    anatomy = anatomy_of(model)
    room, cuts = anatomy.footprint.profiling - 1, Sections(anatomy).cuts
    assert boundaries(anatomy, cuts, room + 1) == cuts[:1]
    result = finetune(
        model,
        stripes(24, size=32),
        batch_size=4,
        budget="1h",
        epochs=1,
        memory_limit=IN_USE + room,
        profile_dir=tmp_path,
        verbose=False,
    )
    assert result.yardstick_estimated
    profile = profiles.load(next(tmp_path.glob("*/*.json")))
    assert profile.pieces == len(boundaries(anatomy, cuts, room)) > 1
    assert [(t.shape, t.head) for t in profile.tensors] == [
        (list(t.shape), head) for t, head in zip(anatomy.tensors, anatomy.head, strict=True)
    ]
    reach = [tensor.reach for tensor in profile.tensors]
    assert reach == sorted(reach) and reach[-1] > 0 and all(t.gradient > 0 for t in profile.tensors)
    assert all(
        cost.forward > 0 for cost in profile.layers if cost.name in ("first", "branch", "last", "head")
    )
