"""What `evaluate` found. docs/evaluate.md describes the fields."""

from typing import Any

from msgspec import Struct, field

from elastic_keras.common.files import plain
from elastic_keras.records.scores import Scorecard

FORMAT_VERSION = 2


class Evaluation(Struct, kw_only=True):
    """`split` says in words which images were taken. The model had met `seen_examples` of them."""

    task: str
    class_names: list[str]
    normal: str | None = None
    split: str
    test: Scorecard = field(default_factory=Scorecard)
    thresholds: list[float] | None = None
    unknown_share: float | None = None
    seen_examples: int | None = None
    unscored_examples: int = 0
    skipped: dict[str, str] = {}
    warnings: list[str] = []

    def as_fields(self) -> dict[str, Any]:
        """As `--format json` prints it: flat, and without thumbnails."""
        scores = {name.removeprefix("test_"): value for name, value in plain(self.test.as_fields()).items()}
        for mistake in scores["mistakes"]:
            del mistake["thumbnail"]
        fields = plain(self)
        del fields["test"]
        return {"format_version": FORMAT_VERSION, **scores, **fields}
