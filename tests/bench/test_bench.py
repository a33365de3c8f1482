import json
from pathlib import Path

import msgspec
import pytest
from helpers import fails, write_model

from elastic_keras import cli
from elastic_keras.bench.score import score
from elastic_keras.records.bench import Bench, Repeat, UseCase


def test_the_score_by_hand():
    def case(train, serve, throughput):
        return UseCase(
            train={"loading": 1, "compute": train - 1},
            serve_1={"compute": serve + 1},
            serve_2={"compute": serve - 1},
            score={},
            accuracy=1,
            throughput=throughput,
            streams={},
        )

    # The geometric means are 16, 4 and 2, and their product with the load's 2 is 4 to the fourth.
    repeat = Repeat(load=2, use_cases={"a": case(8, 2, 1), "b": case(32, 8, 4)})
    assert score(repeat, 0.5) == pytest.approx(0.5 * 2 * 60 / 4)


def test_a_small_benchmark_and_a_comparison(instant_profile, tmp_path, capsys):
    small = ["bench", "--model", str(write_model(tmp_path / "own.keras")), "--scale_factor", "0.05"]
    cli.main(
        [*small, "--repeats", "2", "--price", "80", "--watts", "6", "--out", "a", "--device_name", "one"]
    )
    found = json.loads(Path("a/bench.json").read_text())
    summary = found["summary"]
    scores = [score(repeat, 0.05) for repeat in msgspec.convert(found, Bench).repeats]
    assert found["workload"]["images"] == {"train": 64, "serve": 13, "score": 6}
    assert summary["score"] == pytest.approx(
        {"mean": sum(scores) / 2, "deviation": abs(scores[0] - scores[1]) / 2**0.5}
    )
    assert summary["price_over_score"] == pytest.approx(160 / sum(scores))
    assert list(summary["use_cases"]) == ["head", "elastic", "full"] and summary["watt_hours"] > 0
    assert all(
        s > 0 for case in summary["use_cases"].values() for p in case["stages"].values() for s in p.values()
    )
    assert "earlier benchmark" in fails(capsys, cli.main, *small, "--out", "a")

    Path("b.json").write_text(json.dumps({**found, "device": "two", "price": None}))
    cli.main(["bench", "--compare", "a", "b.json", "--out", "both"])
    assert capsys.readouterr().out.splitlines()[2].split() == ["one", "two"]
    assert Path("both/time_breakdown.png").exists()
    Path("cut.json").write_text(json.dumps({**found, "repeats": []}))
    assert "not a whole result" in fails(capsys, cli.main, "bench", "--compare", "a", "cut.json")
    cli.main([*small, "--repeats", "1", "--use_cases", "head", "--out", "c"])
    assert "use_cases is" in fails(capsys, cli.main, "bench", "--compare", "a", "c")
