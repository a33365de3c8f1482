"""What stands between a board and its first run."""

import configparser
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def required(name):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return next(line for line in setup["options"]["install_requires"].split() if line.startswith(name))


def test_piwheels_flatbuffers_from_2018_is_passed_over():
    for version in ("25.2.10", "20181003210633"):
        with zipfile.ZipFile(f"flatbuffers-{version}-py3-none-any.whl", "w") as wheel:
            info = f"flatbuffers-{version}.dist-info"
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: flatbuffers\nVersion: {version}\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")

    def chosen(requirement, folder):
        pip = [
            sys.executable,
            "-m",
            "pip",
            "--isolated",
            "--disable-pip-version-check",
            "download",
            "--quiet",
        ]
        subprocess.run([*pip, "--no-index", "--find-links", ".", "--dest", folder, requirement], check=True)
        return next(Path(folder).iterdir()).name.split("-")[1]

    assert chosen("flatbuffers", "unbounded") == "20181003210633"
    assert chosen(required("flatbuffers"), "ours") == "25.2.10"


def test_keras_is_bounded_just_above_what_is_tested():
    allowed = Requirement(required("keras")).specifier
    assert keras.__version__ in allowed and "3.99" not in allowed


def doctor(**environment):
    command = [sys.executable, "-m", "elastic_keras", "doctor"]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


def test_doctor_on_a_sound_installation():
    done = doctor()
    assert done.returncode == 0 and f"with Keras {keras.__version__}" in done.stdout
    assert all(f"\n{topic} " in done.stdout for topic in ("GPU", "Power", "Memory", "Disk"))


@pytest.mark.parametrize(
    ("code", "cause"), [("import imp_gone", "imp_gone"), ("import os; os.abort()", "crashed")]
)
def test_doctor_works_when_tensorflow_does_not(tmp_path, code, cause):
    Path("tensorflow.py").write_text(code)
    Path("flatbuffers-20181003210633.dist-info").mkdir()
    Path("flatbuffers-20181003210633.dist-info/METADATA").write_text(
        "Name: flatbuffers\nVersion: 20181003210633"
    )
    done = doctor(PYTHONPATH=str(tmp_path))
    assert done.returncode == 1 and cause in done.stdout and "Traceback" not in done.stderr
    assert "pip install 'flatbuffers<2000'" in done.stdout and "\nMemory " in done.stdout


def test_profile_device_prints_its_help_once():
    script, environment = ROOT / "run_scripts" / "profile_device.sh", {**os.environ, "PYTHON": sys.executable}
    assert subprocess.check_output([script, "--help"], env=environment, text=True).count("usage:") == 1
