"""The sensor readers, on file trees and command output in the documented formats. The values are made up."""

import mmap
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
from helpers import fails, train

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.common.files import plain
from elastic_keras.common.units import parse_energy
from elastic_keras.device import boards, memory, monitor, power, tegrastats
from elastic_keras.device.sensors import Sensors
from elastic_keras.runs.results import read_result

JETSON = {"proc/device-tree/compatible": "nvidia,p3767-0005\0nvidia,tegra234\0"}
PI = {"sys/firmware/devicetree/base/compatible": "raspberrypi,5-model-b\0brcm,bcm2712\0"}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Writes files under a stand-in root. Those in bin/ become commands that print their content."""
    root = tmp_path / "root"
    monkeypatch.setenv("PATH", f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setitem(sys.modules, "pynvml", None)

    def write(*groups):
        for name, content in (item for group in groups for item in group.items()):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"#!/bin/sh\n{content}" if name.startswith("bin/") else f"{content}\n")
            (root / name).chmod(0o755)
        return root

    return write


def old_chip(address, *rails):
    folder = f"sys/bus/i2c/drivers/ina3221x/{address}/iio:device0"
    files = [{f"rail_name_{n}": name, f"in_power{n}_input": mw} for n, (name, mw) in enumerate(rails)]
    return {f"{folder}/{name}": value for group in files for name, value in group.items()}


def new_chip(address, *rails):
    files = {"in7_label": "sum of shunt voltages", "in7_input": 4000, "curr4_input": 900}
    for n, (name, milliamps) in enumerate(rails, 1):
        files.update({f"in{n}_label": name, f"in{n}_input": 5000, f"curr{n}_input": milliamps})
    return {
        f"sys/bus/i2c/drivers/ina3221/{address}/hwmon/hwmon3/{name}": value for name, value in files.items()
    }


@pytest.mark.parametrize(
    ("chips", "watts"),
    [
        ([old_chip("6-0040", ("POM_5V_IN", 4200), ("POM_5V_GPU", 900), ("POM_5V_CPU", 800))], 4.2),
        ([old_chip("0-0040", ("VDD_SYS_GPU", 5200)), old_chip("0-0041", ("VDD_IN", 11200))], 11.2),
        ([old_chip("1-0040", ("GPU", 4100), ("CPU", 900)), old_chip("1-0041", ("SYS5V", 2900))], 7.9),
        ([new_chip("1-0040", ("VDD_IN", 2000), ("VDD_CPU_GPU_CV", 900), ("VDD_SOC", 500))], 10),
        (
            [
                new_chip("1-0040", ("VDD_GPU_SOC", 1000), ("VDD_CPU_CV", 200), ("VIN_SYS_5V0", 800)),
                new_chip("1-0041", ("NC", 7), ("VDDQ_VDD2_1V8AO", 100)),
            ],
            10,
        ),
        (
            [
                new_chip("2-0040", ("VDD_GPU", 1)),
                {"sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/power1_input": 31e6},
            ],
            31,
        ),
    ],
)
def test_jetson_rails(tree, chips, watts):
    assert Sensors(tree(JETSON, *chips)).values()["watts"] == pytest.approx(watts)


@pytest.mark.parametrize(
    ("line", "watts", "gpu"),
    [
        (
            "RAM 2100/7850MB GR3D_FREQ 88%@1300 PLL@44C VDD_SYS_GPU 5200/4900 VDD_IN 11200/10800",
            11.2,
            88,
        ),
        (
            "SWAP 0/7910MB IRAM 0/252kB(lfb 252kB) GR3D_FREQ 76% GPU@41.5C GPU 4100/3900 CPU 900/880 CV 0/0",
            5.0,
            76,
        ),
        (
            "03-14-2026 10:15:02 GR3D_FREQ 91%@[624] VDD_IN 11800mW/11200mW VDD_SOC 2700mW/2650mW",
            11.8,
            91,
        ),
        (
            "GR3D_FREQ @[612,612] VDD_CPU_CV 900mW/880mW/950mW NC 0mW/0mW VIN_SYS_5V0 3000mW/1mW/2mW",
            3.9,
            None,
        ),
        ("RAM 3900/7620MB GR3D_FREQ 5% VDD_IN 4500mW VDD_SOC 1400mW", 4.5, 5),
        ("RAM 3900/7620MB CPU [55%@1510,off] GR3D_FREQ 40%", None, 40),
    ],
)
def test_tegrastats_serves_where_the_files_cannot_be_read(tree, line, watts, gpu):
    sensors = Sensors(
        tree(JETSON, old_chip("1-0040", ("VDD_IN", "")), {"bin/tegrastats": f"echo '{line}'; exec sleep 60"})
    )
    values = sensors.values()
    sensors.close()
    assert (values.get("watts"), values.get("gpu_percent")) == (pytest.approx(watts), gpu)
    assert tegrastats.rails("RAM 2100/7850MB") == {}


def test_a_pi_5_and_a_pi_4(tree):
    def vcgencmd(adc):
        return {
            "bin/vcgencmd": f"case $1 in pmic_read_adc) echo '{adc}';;\n"
            "get_throttled) echo throttled=0x50005;;\n"
            "measure_clock) echo 'frequency(0)=1500345728';; esac"
        }

    adc = """   3V3_SYS_A current(1)=0.10000000A
      VDD_CORE_A current(7)=3.00000000A
       3V3_SYS_V volt(9)=3.30000000V
      VDD_CORE_V volt(15)=0.90000000V
         EXT5V_V volt(24)=5.10000000V"""
    sensors = Sensors(tree(PI, vcgencmd(adc)))
    assert (sensors.values()["watts"], sensors.values()["cpu_mhz"]) == pytest.approx((3.03, 1500.345728))
    assert sensors.throttling() == ["under-voltage", "throttling"]
    assert Sensors(tree(vcgencmd('error=1 error_msg="Command not registered"'))).meter is None
    root = tree({"bin/vcgencmd": "exit 1"})
    assert Sensors(root).throttling() is None
    assert Sensors(tree({"sys/devices/platform/soc/soc:firmware/get_throttled": "50000"})).throttling() == []


def test_a_brown_out_between_two_samples_is_seen(tree):
    def state(bits):
        return tree(PI, {"bin/vcgencmd": f"echo throttled={bits}"})

    sensors, seen = Sensors(state("0x0")), []
    for bits in ("0x0", "0x50000", "0x50000"):
        state(bits)
        seen.append(sensors.throttling())
    assert seen == [[], ["under-voltage", "throttling"], []]


def test_boards_are_recognised_in_docker(tree):
    root = tree({"proc/cpuinfo": "Serial\t\t: 10000000a1b2c3d4\nModel\t\t: Raspberry Pi 5 Model B Rev 1.0"})
    assert (boards.kind(root), boards.default_device_name(root)) == (
        "pi",
        "raspberry-pi-5-model-b-rev-1.0-b2c3d4",
    )
    assert boards.kind(tree({"proc/cpuinfo": "", "etc/nv_tegra_release": "# R36 (release)"})) == "jetson"


def test_thors_gpu_is_read_from_its_compute_clock_and_nvml(tree, monkeypatch):
    library = types.SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetUtilizationRates=lambda _: types.SimpleNamespace(gpu=70),
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    clocks = {
        f"sys/class/devfreq/{name}/{end}_freq": hz
        for name, hz in (("gpu-gpc-0", 10**9), ("gpu-nvd-0", 10**8))
        for end in ("min", "max")
    }
    sensors = Sensors(root := tree(JETSON, clocks, {"bin/tegrastats": "echo 'VIN 9000mW'; exec sleep 60"}))
    values = sensors.values()
    sensors.close()
    assert (boards.clocks(root), values["gpu_percent"], values["watts"]) == ("gpu 1000 MHz pinned", 70, 9)


def test_a_jetsons_idle_gpu_pool_counts_as_available(tree, monkeypatch):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: types.SimpleNamespace(available=1000))
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda _: ["GPU"])
    monkeypatch.setattr(
        "tensorflow.config.experimental.get_memory_info", lambda _: {"peak": 900, "current": 200}
    )
    assert (memory.available(tree()), memory.available(tree(JETSON))) == (1000, 1700)


def test_rapl_counts_packages_alone_and_survives_a_wrap(tree):
    def zones(*counts):
        names = {
            "intel-rapl:0": "package-0",
            "intel-rapl:0:0": "core",
            "intel-rapl:1": "psys",
            "intel-rapl-mmio:0": "package-0",
        }
        for (zone, name), count in zip(names.items(), counts, strict=True):
            files = {"name": name, "energy_uj": count * 10**6, "max_energy_range_uj": 100 * 10**6}
            root = tree({f"sys/class/powercap/{zone}/{file}": value for file, value in files.items()})
        return root

    meter = power.rapl(zones(70, 1, 1, 1), iter([0, 2, 2.001, 4]).__next__)
    zones(90, 9, 50, 21)
    assert meter.watts() == meter.watts() == 10  # asked again at once, when the counters have not moved
    zones(20, 19, 90, 51)
    assert meter.watts() == 15


def test_nvml_counts_only_if_a_reading_succeeds(tree, monkeypatch):
    library = types.SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetPowerUsage=lambda device: 30_000 + device,
        nvmlDeviceGetUtilizationRates=lambda device: types.SimpleNamespace(gpu=40 * device),
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    values = Sensors(tree()).values()
    assert (values["watts"], values["gpu_percent"]) == (60.001, 40)
    library.nvmlDeviceGetPowerUsage = lambda _: 1 / 0
    assert Sensors(tree()).meter is None


def clock_files(low=729600, high=1728000):
    cpu = {"min_freq": low, "max_freq": high, "cur_freq": 1190400, "governor": "schedutil"}
    cpu["available_frequencies"] = "729600 1190400 1728000 "
    gpu = {"min_freq": 306000000, "max_freq": 918000000, "governor": "nvhost_podgov", "device/load": 415}
    gpu["available_frequencies"] = "306000000 918000000"
    return {
        **{
            f"sys/devices/system/cpu/{f}/scaling_{k}": v
            for k, v in cpu.items()
            for f in ("cpu0/cpufreq", "cpufreq/policy0")
        },
        **{f"sys/class/devfreq/17000000.gpu/{name}": value for name, value in gpu.items()},
    }


def test_a_jetsons_identity_clocks_and_heat(tree):
    zones = {"cpu-thermal": 56250, "PMIC-Die": 100000, "gpu-thermal": -256000, "cv0-thermal": ""}
    root = tree(
        JETSON,
        clock_files(1728000),
        {f"sys/class/thermal/thermal_zone{n}/type": name for n, name in enumerate(zones)},
        {f"sys/class/thermal/thermal_zone{n}/temp": value for n, value in enumerate(zones.values())},
        {
            "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, BOARD: generic\n# KERNEL_VARIANT: oot",
            "bin/nvpmodel": "printf 'NVPM WARN\\nNV Power Mode: MODE_15W\\n2\\nNVPM ERROR'; exit 1",
        },
    )
    found, values = plain(boards.identity(root)), Sensors(root).values()
    assert [found[key] for key in ("chip", "l4t", "power_mode", "power_mode_name", "clocks")] == [
        *("tegra234", "36.4.3", "2", "MODE_15W"),
        "cpu 1728 MHz pinned, gpu 306-918 MHz nvhost_podgov",
    ]
    assert (values["temperature_c"], values["gpu_percent"], values["cpu_mhz"]) == (56.25, 41.5, 1190.4)
    assert boards.power_mode(tree({"var/lib/nvpmodel/status": "pmode:0003 fmode:quiet"})) == "3"


def test_energy_by_phase_trouble_and_a_sensor_that_dies(tree, monkeypatch):
    def state(milliwatts, events, pages):
        counters = {
            "sys/class/hwmon/hwmon2/name": "soctherm_oc",
            "sys/class/hwmon/hwmon2/oc3_event_cnt": events,
        }
        swap = {"proc/vmstat": f"zswpin 7\npswpin {pages}\npswpout {pages}"}
        return tree(JETSON, old_chip("0-0041", ("VDD_IN", milliwatts)), counters, swap)

    now = [0]
    monkeypatch.setattr(
        monitor, "time", types.SimpleNamespace(perf_counter=lambda: now[0], thread_time=lambda: 0)
    )
    monkeypatch.setattr(monitor, "_INTERVAL", 3600)
    with monitor.Monitor(root=state(4000, 5, 100)) as watcher:
        for phase, seconds, milliwatts in (
            ("profiling", 900, 4000),
            ("training", 1800, 10000),
            ("testing", 900, ""),
        ):
            state(milliwatts, 6, 100 + 2**24 // mmap.PAGESIZE)
            watcher.enter(phase)
            watcher._sample()
            now[0] += seconds
        assert watcher.seconds_until_spent(6) == pytest.approx(3600 / 6)  # 1 Wh is left, at 6 W of late
    summary = plain(watcher.summary())
    assert [phase["watt_hours"] for phase in summary["phases"].values()] == [None, 1, 5, None]
    assert (summary["train_watt_hours"], summary["watt_hours"], summary["temperature_c"]) == (5, None, None)
    with pytest.warns(ElasticWarning) as caught:
        watcher.warn_of_trouble()
    assert "by over-current" in str(caught[0].message) and "swapped 32 MB" in str(caught[1].message)


def test_an_energy_budget_is_a_time_budget_at_a_stated_power(small, capsys, monkeypatch):
    monkeypatch.setattr(Sensors, "_find_meter", lambda _: None)
    flags = [*small, "--energy_budget", "1Wh"]
    assert "--watts" in fails(capsys, lambda argv: train(*argv), *flags)
    assert "lasts" in fails(capsys, lambda argv: train(*argv), *flags, "--watts", 10**6)
    train(*flags, "--watts", 60, "--out", "run", "--num_epochs", 12)
    result = read_result(Path("run"))
    assert (
        "stated with --watts" in capsys.readouterr().out and 0 < result["rounds"][0]["planned_seconds"] < 60
    )
    assert result["telemetry"]["train_watt_hours"] == pytest.approx(result["train_seconds"] / 60, rel=0.1)


@pytest.mark.slow
def test_a_profile_from_another_power_mode_is_stale(small, capsys, monkeypatch):
    for mode in "01":
        monkeypatch.setattr(boards, "power_mode", lambda *_, mode=mode: mode)
        train(*small, "--budget", "1h", "--num_epochs", 1, "--out", mode)
    assert "power_mode was 0, is now 1" in capsys.readouterr().err


def test_energies():
    assert [parse_energy(text) for text in ("5Wh", "500 mWh", ".1kwh", "18kJ")] == pytest.approx(
        [5, 0.5, 100, 5]
    )
    for text in ("5", "5W", "0Wh", "-1Wh", "nanWh"):
        with pytest.raises(ElasticError, match="such as 5Wh"):
            parse_energy(text)


@pytest.mark.parametrize(("flags", "status", "runs"), [([], 0, 0), (["--apply"], 0, 2), (["--apply"], 3, 1)])
def test_the_sweep_acts_only_when_asked_and_restores_the_clocks(tree, flags, status, runs):
    limits = "$SYSFS/devices/system/cpu/cpufreq/policy0/scaling_m??_freq $SYSFS/class/devfreq/*/m??_freq"
    root = tree(clock_files(), {"bin/stand-in": f"echo $(cat {limits}) >> seen; exit {status}"})
    before = {path: path.read_text() for path in root.rglob("*_freq")}
    script = Path(__file__).parents[2] / "run_scripts" / "sweep_clocks.sh"
    Path("seen").touch()
    done = subprocess.run(
        [script, *flags], env={**os.environ, "SYSFS": str(root / "sys"), "PYTHON": "stand-in"}
    )
    pinned = [f"{khz} {khz} 918000000 918000000" for khz in (1728000, 729600)]
    assert done.returncode == status and Path("seen").read_text().splitlines() == pinned[:runs]
    assert {path: path.read_text() for path in before} == before


def test_the_sweep_stays_below_the_power_modes_limit_and_notices_sudo(tree):
    root = tree(clock_files(high=1190400), {"bin/bare-python": "exit 1"})
    script = Path(__file__).parents[2] / "run_scripts" / "sweep_clocks.sh"
    environment = {**os.environ, "SYSFS": str(root / "sys"), "PYTHON": "bare-python", "SUDO_USER": "pi"}
    done = subprocess.run([script, "--apply"], env=environment, capture_output=True, text=True)
    assert "CPU (kHz): 1190400\n" in done.stdout and "without sudo" in done.stderr and done.returncode
