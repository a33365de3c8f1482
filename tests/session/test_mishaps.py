"""Whatever goes wrong late in a run, what it has achieved is kept."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import fails, train, weights_of, write_stripes
from PIL import Image

from elastic_keras import ElasticError, cli
from elastic_keras.common import files
from elastic_keras.data import spool
from elastic_keras.device.memory import Limit
from elastic_keras.features import cache
from elastic_keras.runs.results import read_result, write_result

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.slow
def test_a_round_that_diverges_is_undone_and_so_is_its_repetition(small):
    train(*small, "--out", "head")
    flags = [*small, "--budget", "1h", "--num_epochs", 2, "--learning_rate", 1e25]
    train(*flags, "--out", "wild")
    train(*flags, "--out", "again", "--plan", "wild")
    result = read_result(Path("wild"))
    assert "Round 1 diverged" in " ".join(result["warnings"]) and "diverged" in result["stop_reason"]
    assert [done["kept"] for done in result["rounds"]] == [False] and not result["backbone_tensors_trained"]
    assert weights_of("wild")[:8] == weights_of("head")[:8] and weights_of("again") == weights_of("wild")


@pytest.mark.parametrize("sound", [0, 20])
def test_test_images_that_prove_unreadable_do_not_strand_the_model(small, sound):
    write_stripes(Path("d/train"))
    for path in sorted(write_stripes(Path("d/test"), 60, seed=1).glob("*/*"))[sound:]:
        path.write_bytes(path.read_bytes()[:100])
    train(*small, "--dataset", "d", "--out", "run")
    result = read_result(Path("run"))
    assert result["test_examples"] == sound and Path("run/model.keras").exists()
    assert f"{60 - sound} of the 60 test images are unreadable" in " ".join(result["warnings"])


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="it stands in for the disk")
def test_a_cache_that_fills_the_disk_gets_smaller(small, monkeypatch):
    def room_for_one_view(descriptor, *_):
        if "view" in (name := os.readlink(f"/proc/self/fd/{descriptor}")) and "view-0" not in name:
            raise OSError(errno.ENOSPC, "No space left on device")

    flags = [*small, "--budget", "1h", "--num_epochs", 12]
    train(*flags, "--out", "roomy")
    monkeypatch.setattr(os, "posix_fallocate", room_for_one_view)
    monkeypatch.setattr(cache, "_MOST_MEMORY", 0)
    monkeypatch.setattr(cache, "_FALLBACK_SHARE", 0)
    train(*flags, "--out", "tight")
    roomy, tight = read_result(Path("roomy")), read_result(Path("tight"))
    assert roomy["rounds"][0]["views"] > tight["rounds"][0]["views"] == 1 and tight["rounds"][0]["steps"]


def test_a_mapped_table_is_let_go_before_its_file_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_MEMORY", 0)
    storage, path, mapped = cache.Storage(tmp_path, Limit()), tmp_path / "t.rows", []
    table = cache.Table("t", storage.allocate((9, 9), np.dtype("f4"), path), path)
    monkeypatch.setattr(
        Path, "unlink", lambda _: mapped.append(str(path) in Path("/proc/self/maps").read_text())
    )
    storage.discard(table)
    assert mapped == [False]


def test_large_photos_are_spooled_in_the_cache_dir(small, monkeypatch):
    Image.new("RGB", (1100, 1000)).save(small[1] / "a" / "large.png")
    folders, opener = [], spool.tempfile.TemporaryFile
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda **k: folders.append(k) or opener(**k))
    train(*small, "--cache_dir", "ssd")
    assert [Path(k["dir"]).parts[0] for k in folders if "buffering" in k] == ["ssd"]


def test_a_result_of_any_size_that_we_write_is_read(monkeypatch):
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 1000)
    write_result(Path(), result := read_result(FIXTURES / "run_v4"))
    assert read_result(Path()) == result
    Path("result.json").write_text(json.dumps({**result, "format_version": 4}))
    with pytest.raises(ElasticError, match="larger than"):
        read_result(Path())


def test_resuming_a_finished_run_whose_model_is_gone_says_so(small, capsys):
    train(*small, "--out", "run")
    Path("run/model.keras").unlink()
    assert "model.keras is gone" in fails(
        capsys, lambda argv: train(*argv), *small, "--out", "run", "--resume"
    )


@pytest.mark.slow
@pytest.mark.parametrize("redirection", [">&-", "2>&-", "2> >(true)"])
def test_closed_streams_cost_nothing(small, redirection):
    command = [sys.executable, "-m", "elastic_keras", "train", "--out", "run", *map(str, small)]
    done = subprocess.run(
        ["bash", "-c", f'"$@" {redirection}', "-", *command], capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr and Path("run/report.html").exists()


@pytest.mark.parametrize(
    "flag", ["budget", "learning_rate", "weight_decay", "interval", "watts", "checkpoint_every", "rho"]
)
def test_an_absurd_number_is_refused(capsys, flag):
    assert "1e+308" in fails(capsys, cli.main, "train", "--dataset", "d", f"--{flag}", "1e308")


def test_a_batch_that_no_memory_holds_is_refused(small, capsys):
    assert "at most 65,536" in fails(capsys, lambda argv: train(*argv), *small, "--batch_size", 100_000)
    flags = ["--model", "resnet18", "--weights", "none", "--input_size", 2048, "--batch_size", 60_000]
    assert "the device has" in fails(capsys, cli.main, "profile", *flags)
