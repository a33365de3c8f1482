"""Fine-tune a Keras model within a time budget, on the device that holds the data.

The public interface is the names below, `elastic_keras.solver.select`, and the commands.
Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from elastic_keras.errors import ElasticError, ElasticWarning

if TYPE_CHECKING:
    from elastic_keras.api import adapt, finetune
    from elastic_keras.engine.elastic_model import ElasticModel

__version__ = "0.1.0"
__all__ = ["ElasticError", "ElasticModel", "ElasticWarning", "adapt", "finetune"]

# Imported on first use: TensorFlow takes seconds to load, and `--help` and the solver do not need it.
_HOMES = {"ElasticModel": "engine.elastic_model", "adapt": "api", "finetune": "api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elastic_keras' has no attribute {name!r}")
    import_module("elastic_keras.runtime").grow_gpu_memory()
    return getattr(import_module(f"elastic_keras.{_HOMES[name]}"), name)
