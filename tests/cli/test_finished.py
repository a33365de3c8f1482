"""--resume on a finished run trains nothing, and notices when that run is no longer the one asked for."""

import shutil
from pathlib import Path

import pytest
from helpers import fails, put, train


@pytest.mark.slow
def test_changed_data_is_named_and_moved_or_deleted_data_is_no_error(small, capsys):
    photos = small[1]
    cut_short = photos / "a" / "0.png"
    cut_short.write_bytes(cut_short.read_bytes()[:100])
    flags = [*small, "--out", "run", "--resume"]
    train(*flags)
    stored = Path("run/result.json").read_bytes()

    def refusal():
        return fails(capsys, lambda words: train(*words), *flags)

    def accepted(*more):
        capsys.readouterr()
        train(*flags, *more)
        printed = capsys.readouterr()
        assert "already finished" in printed.err and "Test accuracy" in printed.out
        return printed.err

    assert "warning" not in accepted()
    added = put(photos / "b" / "new.png")
    assert f"1 image(s) are new or altered ({added})" in refusal()
    added.unlink()

    relabelled = (photos / "b" / "1.png").rename(photos / "c" / "1.png")
    assert f"1 image(s) have another label ({relabelled})" in refusal()
    relabelled.rename("aside.png")
    assert "1 image(s) are gone" in refusal()
    Path("aside.png").rename(photos / "b" / "renamed.png")

    Path("elsewhere").mkdir()
    moved = shutil.move(photos, "elsewhere")
    assert "warning" not in accepted("--dataset", moved)
    assert "Could not check whether the data has changed" in accepted()
    assert Path("run/result.json").read_bytes() == stored
