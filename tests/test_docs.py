import argparse
import re
from pathlib import Path

import pytest

from elastic_keras import cli
from elastic_keras.cli import bench, evaluate, export, flags, predict, profile, report, teach, update, watch

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "add_flags"),
    [
        ("train", flags.add_training),
        ("profile", profile.add_flags),
        ("predict", predict.add_flags),
        ("export", export.add_flags),
        ("report", report.add_flags),
        ("update", update.add_flags),
        ("evaluate", evaluate.add_flags),
        ("bench", bench.add_flags),
        ("watch", watch.add_flags),
        ("teach", teach.add_flags),
    ],
)
def test_a_commands_page_names_all_its_flags(page, add_flags):
    parser = argparse.ArgumentParser(add_help=False)
    add_flags(parser)
    named = set(re.findall(r"--\w+", (ROOT / "docs" / f"{page}.md").read_text("utf-8")))
    assert set(re.findall(r"--\w+", parser.format_usage())) <= named


@pytest.mark.parametrize("action", ["serve", "join", "simulate", "keys"])
def test_the_page_on_federating_names_all_its_flags(action, capsys):
    with pytest.raises(SystemExit):
        cli.main(["federate", action, "--help"])
    usage, page = capsys.readouterr().out.split("\n\n")[0], (ROOT / "docs" / "federate.md").read_text("utf-8")
    assert set(re.findall(r"--\w+", usage)) <= set(re.findall(r"--\w+", page))


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.+)$", target.read_text("utf-8"), re.MULTILINE)
                anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
                assert anchor in anchors, (page.name, anchor)
