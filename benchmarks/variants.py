"""`python -m benchmarks.variants NAME FLAGS` trains in place, as `finetune` does, less one technique."""

from dataclasses import replace
from pathlib import Path

from elastic_keras.cli import commands, flags
from elastic_keras.recipes.options import Techniques
from elastic_keras.runs.settings import Settings

VARIANTS = {
    "everything": Techniques(),
    "no_cache": Techniques(cache=False),
    "no_head_fit": Techniques(fitted_head=False),
    "plain_adam": Techniques(tuned_adam=False),
    "float32": Techniques(bfloat16=False),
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
