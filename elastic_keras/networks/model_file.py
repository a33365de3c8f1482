"""Write a classifier's .keras file without Keras, from the parts that Keras wrote for a stored backbone."""

import io
import json
import re
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import h5py

from elastic_keras.common.files import partial_prefix, replacing
from elastic_keras.heads.linear import Linear
from elastic_keras.networks import store

_CONFIG = "config.json"


def write_model(backbone: store.StoredBackbone, depths: range, head: Linear, path: Path) -> None:
    """The `head` takes the features of just these `depths`."""
    config = json.loads(backbone.archive.read(store.config_name(depths)))
    layers = config["config"]["layers"]
    layers[-1]["config"]["units"] = len(head.bias)
    with (
        replacing(path) as unfinished,
        tempfile.TemporaryDirectory(prefix=partial_prefix(), dir=path.parent) as scratch,
        zipfile.ZipFile(unfinished, "w", strict_timestamps=False) as archive,
    ):
        archive.writestr(_CONFIG, json.dumps(config))
        archive.writestr(store.METADATA, backbone.archive.read(store.METADATA))
        with (
            h5py.File(io.BytesIO(backbone.archive.read(store.WEIGHTS))) as every_depth,
            Path(scratch, store.WEIGHTS).open("w+b") as file,  # a full disk is then a plain OSError
            h5py.File(file, "w") as weights,
        ):
            _copy_weights(every_depth, weights, layers, head)
        archive.write(Path(scratch, store.WEIGHTS), store.WEIGHTS)


def _copy_weights(source: h5py.File, target: h5py.File, layers: list[dict[str, Any]], head: Linear) -> None:
    """Keras files a layer under its kind and its number among that kind, which differs between models."""
    groups = {group["vars"].attrs["name"]: key for key, group in source["layers"].items()}
    source.copy("vars", target)
    counts: Counter[str] = Counter()
    for layer in layers:
        key = groups.get(layer["name"])
        if key is None:  # a bare operation, which has no weights
            continue
        kind = re.sub(r"_\d+$", "", key)
        place = f"layers/{kind}_{counts[kind]}" if counts[kind] else f"layers/{kind}"
        counts[kind] += 1
        if layer is layers[-1]:
            target[f"{place}/vars/0"] = head.kernel
            target[f"{place}/vars/1"] = head.bias
        else:
            source.copy(f"layers/{key}", target, place)
