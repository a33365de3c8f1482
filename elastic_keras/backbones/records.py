"""One record per set of pretrained weights. Preprocessing and default rates come from it."""

from dataclasses import dataclass
from pathlib import Path

from elastic_keras.errors import ElasticError, suggestion

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Record:
    """`location` is a hub repository, or a constructor in `keras.applications`.

    `mean` and `deviation` are in 0..255, in the channel order that the weights expect. `sgd_rate` is the
    paper recipe's default; `adam_rate` is the fast recipe's, for a batch of 32. For hub weights, `revision`
    is the repository's commit, and `architecture` names the module that has the functions `features` and
    `convert`. With `suits_bfloat16`, the features of ordinary images are known to stay close in that
    precision, which saves checking them.
    `effort` is about the time of an image of 224 pixels, as that of so many billion operations.
    `head_scale` multiplies a new head's random weights. Where those give large errors, the quickest way to a
    lower loss is to silence the backbone, and training does not recover from that.
    """

    model: str
    source: str
    location: str
    mean: Triple
    deviation: Triple
    sgd_rate: float
    adam_rate: float
    bgr: bool = False
    revision: str = "main"
    architecture: str = ""
    head_scale: float = 1.0
    suits_bfloat16: bool = False
    effort: float = 10.0
    needs_square: bool = False

    @property
    def plain_adam_rate(self) -> float:
        """For the paper recipe, where Adam has no warm-up, no decay and no validation to undo a collapse."""
        return min(self.sgd_rate, self.adam_rate, 5e-4)


_IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_CAFFE = (103.939, 116.779, 123.68), (1.0, 1.0, 1.0)
_SYMMETRIC = (127.5, 127.5, 127.5), (127.5, 127.5, 127.5)

# The first record of a model is the default of `train`.
RECORDS = [
    Record(
        "resnet18",
        "hub",
        "timm/resnet18.a1_in1k",
        *_IMAGENET,
        sgd_rate=1e-3,
        adam_rate=1.5e-3,
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        architecture="elastic_keras.backbones.resnet",
        head_scale=1 / 8,
        suits_bfloat16=True,
        effort=3.6,
    ),
    Record(
        "resnet50",
        "hub",
        "timm/resnet50.a1_in1k",
        *_IMAGENET,
        sgd_rate=1e-3,
        adam_rate=1e-3,
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        architecture="elastic_keras.backbones.resnet",
        head_scale=1 / 8,
        suits_bfloat16=True,
        effort=8.2,
    ),
    Record("resnet50", "keras", "ResNet50", *_CAFFE, sgd_rate=1e-4, adam_rate=1e-4, bgr=True),
    Record("vgg16", "keras", "VGG16", *_CAFFE, sgd_rate=1e-4, adam_rate=3e-5, bgr=True),
    Record("mobilenetv2", "keras", "MobileNetV2", *_SYMMETRIC, sgd_rate=1e-4, adam_rate=1e-4),
    Record(
        "mobilenetv3_small",
        "hub",
        "timm/mobilenetv3_small_100.lamb_in1k",
        *_IMAGENET,
        sgd_rate=5e-5,
        adam_rate=2e-4,
        revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        architecture="elastic_keras.backbones.mobile",
        head_scale=0.1,
        effort=0.4,
    ),
    Record(
        "mobilenetv3_large",
        "hub",
        "timm/mobilenetv3_large_100.ra_in1k",
        *_IMAGENET,
        sgd_rate=5e-4,
        adam_rate=3e-4,
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
        architecture="elastic_keras.backbones.mobile",
        head_scale=0.1,
        effort=1.0,
    ),
    Record(
        "mobilenetv4_small",
        "hub",
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        *_IMAGENET,
        sgd_rate=6e-5,
        adam_rate=2e-4,
        revision="331fb803779522b685cf942e15f914fb6741c1eb",
        architecture="elastic_keras.backbones.mobile",
        head_scale=0.1,
        effort=0.6,
    ),
    Record(
        "efficientnet_b0",
        "hub",
        "timm/efficientnet_b0.ra_in1k",
        *_IMAGENET,
        sgd_rate=5e-4,
        adam_rate=3e-4,
        revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        architecture="elastic_keras.backbones.mobile",
        head_scale=0.1,
        effort=2.0,
    ),
    Record(
        "vit",
        "hub",
        "google/vit-base-patch16-224",
        *_SYMMETRIC,
        sgd_rate=1e-4,
        adam_rate=5e-5,
        revision="3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
        architecture="elastic_keras.backbones.vit",
        needs_square=True,
    ),
    Record(
        "dinov2_small",
        "hub",
        "facebook/dinov2-small",
        *_IMAGENET,
        sgd_rate=1e-5,
        adam_rate=2e-5,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        architecture="elastic_keras.backbones.dinov2",
        effort=17,
        needs_square=True,
    ),
]
# For a model from a file or a program. The rates err low, since one too high destroys what was pretrained.
UNKNOWN_WEIGHTS = Record("file", "file", "", (0, 0, 0), (1, 1, 1), sgd_rate=1e-4, adam_rate=2e-4)
# Where the user names no model, a run starts with the mobile one. A budget may pay for a larger one.
MOBILE_MODEL = "mobilenetv3_large"
LARGER_MODELS = ("resnet50", "dinov2_small")
SOURCES = ("hub", "keras")
MIN_INPUT_SIZE = 32
DEFAULT_INPUT_SIZE = 224


def model_names() -> list[str]:
    return list(dict.fromkeys(record.model for record in RECORDS))


def find_record(model: str, weights: str | None, prefer: str = "hub") -> Record:
    """The record for `model` and `weights`: a source, 'none', a local file, or None for the default."""
    records = {record.source: record for record in RECORDS if record.model == model}
    if not records and (Path(model).expanduser().exists() or model.endswith((".keras", ".h5"))):
        if not Path(model).expanduser().exists():
            raise ElasticError(f"There is no model file '{model}'. Check the path.")
        if weights is not None:
            raise ElasticError(f"{model} brings its own weights. Leave out --weights.")
        return UNKNOWN_WEIGHTS
    if not records:
        raise ElasticError(
            f"Unknown model '{model}'.{suggestion(model, model_names())} "
            f"Give one of {', '.join(model_names())}, a .keras file, or an earlier run's folder."
        )
    if weights in (None, "none"):
        return records.get(prefer) or next(iter(records.values()))
    assert weights is not None
    source = weights
    if weights not in SOURCES:
        if not Path(weights).expanduser().is_file():
            raise ElasticError(
                f"--weights must be hub, keras, none or a file, and '{weights}' is not a file."
            )
        source = "keras" if weights.endswith(".h5") else "hub"
    if source not in records:
        kind = {"hub": "a .safetensors file", "keras": "an .h5 file"}
        other = next(iter(records))
        raise ElasticError(f"{model} has no {source} weights. Use --weights {other}, or {kind[other]}.")
    return records[source]
