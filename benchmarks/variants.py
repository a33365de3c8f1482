"""`python -m benchmarks.variants NAME FLAGS` trains in place, as `finetune` does, less one technique."""

from dataclasses import replace
from pathlib import Path

from elastic_keras.cli import commands, flags
from elastic_keras.recipes.options import Variant
from elastic_keras.runs.settings import Settings

VARIANTS = {
    "everything": Variant(),
    "no_cache": Variant(cache=False),
    "no_head_fit": Variant(fitted_head=False),
    "plain_adam": Variant(tuned_adam=False),
    "float32": Variant(bfloat16=False),
}


def main() -> None:
    parser = flags.Parser("benchmarks.variants", description=__doc__)
    parser.add_argument("variant", choices=list(VARIANTS))
    flags.add_training(parser)
    given = vars(parser.parse_args())
    variant = replace(VARIANTS[given["variant"]], taps=False)
    commands.train_and_summarise(Settings.from_flags(given), Path(), variant)


if __name__ == "__main__":
    main()
