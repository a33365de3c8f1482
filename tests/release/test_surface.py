"""A program written against release 0.1.0. Later versions may add to these lists, but not take from them."""

import csv
import inspect
import json
from pathlib import Path

import keras
import pytest
from helpers import LOSS, convnet, stripes

import elastic_keras as ek
from elastic_keras.cli import main, original_main, original_profiler
from elastic_keras.solver import select

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRAINED = """train_seconds profile_seconds rho_requested rho_achieved train_examples validation_examples
    validation_accuracy head_validation_accuracy backbone_tensors_trained stop_reason chosen rounds selections
    history phases planned_phases telemetry yardstick_estimated"""
RESULT = f"""{TRAINED} test_accuracy test_loss test_examples peak_rss_mb class_names skipped_files
    skipped_reasons source confusion mistakes plan settings version conditions tensor_names"""
SELECTION = "step epoch reason tensors positions joined predicted_seconds measured_seconds"
TELEMETRY = """board power_source power_stated watt_hours train_watt_hours phases cpu_percent cpu_mhz
    gpu_percent memory_mb temperature_c watts throttled swapped_mb sampling_cost samples"""

DEVICE = "--profile_dir p --device_name d --watts 5.5"
MODEL = f"""{DEVICE} --model m --model_name m --weights none --input_size 32 --batch_size 4 --num_classes 3
    --recipe fast --recipe paper --kernels measured --kernels stock --memory_limit 1.5GB"""
TRAIN = f"""{MODEL} --dataset d --dataset_name d --data_dir d --max_per_class 2 --budget 10m --rho 0.5
    --energy_budget 5Wh --train_type full_training --num_epochs 1 --optimizer sgd --optimizer adam --seed 1
    --learning_rate 1e-4 --weight_decay 5e-4 --interval 0.5 --interval_steps 2 --cache_dir c --resume --plan r
    --checkpoint_every 90s --out o --run_name n --save_model --save_model True --save_txt --save_txt False
    --test_every 1 --batch-size=4"""
BENCH = f"""{DEVICE} --dataset d --data_dir d --model m --weights none --input_size 32 --num_epochs 1 --out o
    --use_cases head elastic full --scale_factor 0.5 --repeats 1 --streams 1 --threads 1 --price 9.5
    --compare a b"""
COMMANDS = {
    "train": (main, f"train {TRAIN}"),
    "profile": (main, f"profile {MODEL} --samples 5"),
    "predict": (main, "predict r a b --top 1 --format table --format csv --format json"),
    "export": (main, "export r --out o --format savedmodel --format litert --images i --quantize float16"),
    "export int8": (main, "export r --out o --quantize int8"),
    "report": (main, "report a b --out o"),
    "fleet compare": (main, "fleet compare a b --out o --min_percent 2.5"),
    "fleet pool": (main, "fleet pool a b --out o --profile_dir o --quantile 0.5"),
    "bench": (main, f"bench {BENCH}"),
    "main.py": (original_main, TRAIN),
    "profiler.py": (original_profiler, f"{MODEL} --samples 5"),
}


def run(words, *more, command=main):
    command([*words.split(), *map(str, more)])


def has(found, names):
    assert not set(names.split()) - set(found)


def document(path, version, names):
    content = json.loads(Path(path).read_text())
    assert content["format_version"] >= version
    has(content, names)
    return content


def takes(function, required, optional=(), **keywords):
    """Arguments keep their places, names and defaults, and any new one is optional."""
    found, optional = inspect.signature(function).parameters, dict(optional)
    positional = [name for name, p in found.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional[: len(required) + len(optional)] == [*required, *optional]
    for name, default in {**optional, **keywords}.items():
        assert found[name].default == default and found[name].kind is not inspect.Parameter.POSITIONAL_ONLY
    inspect.signature(function).bind(*required)


def test_names_and_signatures(capsys):
    has(ek.__all__, "finetune ElasticModel ElasticError ElasticWarning")
    assert issubclass(ek.ElasticError, ValueError) and issubclass(ek.ElasticWarning, Warning)
    unset = "budget rho epochs batch_size learning_rate profile_dir device_name cache_dir memory_limit"
    keywords = dict.fromkeys(unset.split())
    takes(ek.finetune, ["model", "train"], {"validation": None}, seed=0, verbose=True, **keywords)
    keywords = dict.fromkeys(["interval_steps", "profile_dir", "device_name", "name"])
    takes(ek.ElasticModel, ["model"], {"rho": 0.5}, interval=4, scheme="elastic_training", seed=0, **keywords)
    fit = {"x": None, "y": None, "batch_size": None, "epochs": 1, "verbose": "auto", "callbacks": None}
    takes(ek.ElasticModel.fit, ["self"], fit)
    takes(select, ["reach", "update", "importance", "budget"])
    assert select([1, 3, 5, 8], [2, 1, 1, 1], [1, 1, 2, 3], 7).tolist() == [False, True, True, False]
    with pytest.raises(SystemExit, match="^0$"):
        run("--version")
    assert ek.__version__ in capsys.readouterr().out.split()


def test_the_python_api(instant_profile):
    model, data = convnet(), stripes(48)
    result = ek.finetune(model, data, rho=0.25, epochs=1, batch_size=8, verbose=False)
    has(dir(result), TRAINED)
    assert 0 <= result.validation_accuracy <= 1 and result.rho_requested == 0.25

    schemes = """elastic_training elastic_training_weight_magnitude elastic_training_grad_magnitude
        full_training traditional_tl_training bn_plus_bias_training prunetrain"""
    for scheme in schemes.split():
        ek.ElasticModel(model, scheme=scheme)
    with pytest.raises(ek.ElasticError):
        ek.ElasticModel(model, rho=-1)
    elastic = ek.ElasticModel(model, 0.7)
    elastic.compile("adam", LOSS, metrics=["accuracy"])
    has(elastic.fit(*data, batch_size=8, verbose=0).history, "loss accuracy")
    has(elastic.selections[-1], SELECTION)
    elastic.save_weights("own.weights.h5")
    elastic.load_weights("own.weights.h5")
    elastic.save("own.keras")
    assert keras.models.load_model("own.keras").name == model.name


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_still_accepted(name, capsys):
    """One unknown flag stops the command before it runs, and must be the only thing refused."""
    command, words = COMMANDS[name]
    with pytest.raises(SystemExit, match="^2$"):
        run(words, "--unheard_of", command=command)
    assert "unrecognized arguments: --unheard_of." in capsys.readouterr().err


def test_train_predict_export_and_report(small, capsys):
    run("train --out r --rho 0.25 --num_epochs 1 --watts 5", *small)
    result = document("r/result.json", 3, RESULT)
    assert result["class_names"] == ["a", "b", "c"] and 0 <= result["test_accuracy"] <= 1
    assert keras.models.load_model("r/model.keras").output_shape == (None, 3)
    has(result["source"], "dataset data_dir")
    has(result["settings"], "dataset model rho budget recipe train_type batch_size input_size seed resize")
    has(result["chosen"], "batch_size optimizer learning_rate precision")
    has(result["telemetry"], TELEMETRY)
    has(result["history"][-1], "seconds")
    for row in result["mistakes"]:
        has(row, "file label predicted probability thumbnail")
    for row in result["rounds"]:
        has(row, "cut views cache_mb steps learning_rate planned_seconds seconds kept")
    assert sum(count for _, _, count in result["confusion"]) == result["test_examples"]

    image = small[1] / "a" / "0.png"
    capsys.readouterr()
    run("predict r --format json", image)
    Path("predicted.json").write_text(capsys.readouterr().out)
    [row] = document("predicted.json", 1, "predictions skipped")["predictions"]
    assert row["file"] == str(image) and len(row["top"]) == 3
    has(row["top"][0], "class probability")
    run("predict r --format csv --top 2", image)
    header, *rows = csv.reader(capsys.readouterr().out.splitlines())
    assert header[:4] == ["file", "rank", "class", "probability"] and [r[1] for r in rows] == ["1", "2"]

    run("export r --out m.tflite")
    assert Path("m.tflite").exists() and Path("m.labels.txt").read_text().split() == ["a", "b", "c"]
    run("report --out both.html r", FIXTURES / "run_v3")
    assert Path("both.html").exists() and Path("r/report.html").exists()


def test_profile_and_the_original_scripts(small):
    run("profile --profile_dir new --device_name d --samples 5 --model", small[3])
    run("--profile_dir old --device_name d --batch_size 8 --model_name", small[3], command=original_profiler)
    for folder in ("new/d", "old/d"):
        [path] = Path(folder).glob("*.json")
        document(path, 3, "conditions steps forms layers tensors pieces bfloat16 litert telemetry pool")
    flags = "--profile_dir old --device_name d --num_epochs 1 --run_name n --save_model True --save_txt True"
    run(flags, *small, command=original_main)
    result = document("logs/n/result.json", 3, RESULT)
    has(result["selections"][0], SELECTION)
    assert result["settings"]["recipe"] == "paper" and result["rho_requested"] == 0.533
    assert len(Path("logs/n.txt").read_text().split()) == 2 and Path("saved_models/n.keras").exists()


def test_fleet():
    profile = json.loads((FIXTURES / "profile_v3.json").read_text())
    for device in "ab":
        profile["conditions"]["device"] = device
        Path(f"{device}.json").write_text(json.dumps(profile))
    run("fleet compare a.json b.json --out f")
    fleet = document("f/fleet.json", 1, "outliers devices model input_shapes batch_size min_percent settings")
    assert fleet["min_percent"] == 15 and Path("f/fleet.html").exists()
    has(fleet["settings"][0], "setting outliers runtime power")
    runtime = fleet["settings"][0]["runtime"]
    has(runtime, "anderson_darling pairs ks_rejected effect_at_least reference devices")
    has(runtime["pairs"][0], "devices ks_statistic ks_p effect_size percent")
    has(runtime["devices"][0], "device samples trimmed_mean percent effect_size outlier")
    run("fleet pool a.json b.json --out shared")
    [path] = Path("shared/pooled").glob("*.json")
    pool = document(path, 3, "pool")["pool"]
    has(pool, "members step_seconds quantile slow_factor rmse")
    assert pool["quantile"] == 0.9


def test_bench(small):
    run("bench --scale_factor 0.05 --repeats 1 --use_cases head --price 80 --out b", *small[:4])
    bench = document("b/bench.json", 1, "summary device workload preprocessing peak_rss_mb repeats telemetry")
    has(bench["workload"], "dataset model input_size batch_size epochs scale_factor images use_cases streams")
    has(bench["preprocessing"], "threads one_thread parallel speed_up")
    has(bench["summary"], "score price_over_score watt_hours swapped_mb load use_cases")
    has(bench["summary"]["score"], "mean deviation")
    has(bench["summary"]["use_cases"]["head"], "train serve_1 serve_2 score throughput accuracy stages")
    has(bench["repeats"][0], "load use_cases")
    has(bench["repeats"][0]["use_cases"]["head"]["train"], "loading preprocessing compute")
    run("bench --compare b b/bench.json --out both")
    has([path.name for path in Path("both").iterdir()], "time_breakdown.png time_breakdown.pdf")
