"""A SavedModel's folder, for TensorFlow and TensorFlow Serving."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras import runtime
from elastic_keras.common.geometry import Size
from elastic_keras.deploy.formats import Loaded

if TYPE_CHECKING:
    from elastic_keras.deploy.conversion import Conversion


def write(conversion: "Conversion", path: Path) -> None:
    from elastic_keras.kernels.litert import write_saved_model

    forward = conversion.forward()

    def serve(pixels: Any) -> Any:
        """Logits alone are returned bare, as Keras's own export returns them."""
        outputs = forward(pixels)
        return outputs["logits"] if list(outputs) == ["logits"] else outputs

    write_saved_model(conversion.model, serve, conversion.inputs(None), path)


def recognises(path: Path) -> bool:
    return (path / "saved_model.pb").is_file()


def load(path: Path) -> Loaded:
    runtime.start_quietly()
    import tensorflow as tf

    model = tf.saved_model.load(str(path))
    signature = model.signatures["serve"]
    size = Size(*signature.structured_input_signature[1]["pixels"].shape[1:3])
    widths = {name: output.shape[-1] for name, output in signature.structured_outputs.items()}
    # Through `model`, because a signature alone does not keep the weights alive.
    return Loaded(size, widths, lambda x: model.signatures["serve"](pixels=tf.constant(x)))
