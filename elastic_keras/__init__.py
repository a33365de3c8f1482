"""Fine-tune a Keras model within a time budget, on the device that holds the data.

The public interface is the names below, `elastic_keras.solver.select`, and the commands.
Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from elastic_keras.errors import ElasticError, ElasticWarning

if TYPE_CHECKING:
    from elastic_keras.api.adapting import adapt
    from elastic_keras.api.finetuning import finetune
    from elastic_keras.deploy.predictor import Predictor, load
    from elastic_keras.engine.elastic_model import ElasticModel

__version__ = "0.3.1"
__all__ = ["ElasticError", "ElasticModel", "ElasticWarning", "Predictor", "adapt", "finetune", "load"]

# Imported on first use: TensorFlow takes seconds to load, and `--help` and an export do not need it.
_TRAINING = {"ElasticModel": "engine.elastic_model", "adapt": "api.adapting", "finetune": "api.finetuning"}
_HOMES = {"Predictor": "deploy.predictor", "load": "deploy.predictor", **_TRAINING}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elastic_keras' has no attribute {name!r}")
    if name in _TRAINING:
        import_module("elastic_keras.runtime").grow_gpu_memory()
    return getattr(import_module(f"elastic_keras.{_HOMES[name]}"), name)
