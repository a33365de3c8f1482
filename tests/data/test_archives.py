"""The names in archives, and their copies in the cache."""

import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import put
from listings import listing, write

from elastic_keras import ElasticError
from elastic_keras.common.files import user_cache
from elastic_keras.data.readers import cache, entry


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def pack(file, names, encoding="utf-8", adds_unicode=False):
    """Python would mark the names as UTF-8, so they are put in afterwards."""
    raw = [name.encode(encoding) for name in names]
    blanks = [chr(ord("A") + number) * len(name) for number, name in enumerate(raw)]
    with zipfile.ZipFile(file, "w") as archive:
        for name, its_bytes, blank in zip(names, raw, blanks, strict=True):
            info = zipfile.ZipInfo(blank)
            if adds_unicode:
                field = struct.pack("<BI", 1, zlib.crc32(its_bytes)) + name.encode()
                info.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(info, Path(put("1.png")).read_bytes())
    content = Path(file).read_bytes()
    for its_bytes, blank in zip(raw, blanks, strict=True):
        content = content.replace(blank.encode(), its_bytes)
    Path(file).write_bytes(content)
    return file


@pytest.mark.parametrize(
    ("encoding", "classes"), [("cp932", "表 犬"), ("cp866", "кот пёс"), ("cp850", "Äpfel b")]
)
def test_names_in_a_code_page_come_out_right_or_are_refused(encoding, classes):
    names = [f"{label}/1.png" for label in classes.split()]
    assert listing(pack("mac.zip", names)).class_names == sorted(classes.split())
    assert listing(pack("winrar.zip", names, encoding, adds_unicode=True)).class_names == sorted(
        classes.split()
    )
    with pytest.raises(ElasticError, match="not in UTF-8"):
        listing(pack("explorer.zip", names, encoding))
    harmless = listing(
        pack("files.zip", [f"{c}/{label}.png" for c in "xy" for label in classes.split()], encoding)
    )
    assert harmless.class_names == ["x", "y"] and len(harmless.entries) == 4


def copies():
    return list((user_cache() / "unpacked").iterdir())


def test_an_archive_that_is_exported_again_replaces_its_copy_and_keeps_its_paths():
    before = listing(pack("d.zip", ["a/1.png", "b/1.png"])).entries
    after = listing(pack("d.zip", ["a/1.png", "b/1.png", "b/2.png"])).entries
    assert set(before) < set(after) and len(copies()) == 1
    Path("d.zip").write_bytes(b"cut off")
    with pytest.raises(ElasticError, match="Could not unpack"):
        listing("d.zip")
    assert all(found.path.exists() for found in after) and len(copies()) == 1


def test_old_copies_are_removed_and_come_back_when_a_run_needs_them(monkeypatch):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    in_use = listing(pack("busy.zip", ["a/1.png", "b/1.png"])).entries
    monkeypatch.setattr(cache, "os", SimpleNamespace(getpid=lambda: ended.pid, fsencode=os.fsencode))
    listings = [listing(pack(f"{number}.zip", ["a/1.png", "b/1.png"])).entries for number in range(6)]
    assert len(copies()) == cache.KEPT + 1 and in_use[0].path.exists()
    first, second, third = listings[:3]
    assert not any(entries[0].path.exists() for entries in (first, second, third))
    Path("2.zip").unlink()
    entry.restore(str(found.path) for found in first + third)
    assert first[0].path.exists() and not third[0].path.exists()
    write("splits.csv", "path,label\n" + "\n".join(f"{found.path},{found.label}" for found in second))
    assert listing("splits.csv").entries == second and second[0].path.exists()
