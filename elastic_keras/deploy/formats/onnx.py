"""An .onnx file, for ONNX Runtime, TensorRT and OpenVINO. It needs the extra `onnx`."""

import json
import logging
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras.common.geometry import Size
from elastic_keras.deploy.formats import Loaded, first_bytes
from elastic_keras.device.boards import usable_cores
from elastic_keras.errors import ElasticError, brief, some
from elastic_keras.runtime import silenced

if TYPE_CHECKING:
    from elastic_keras.deploy.conversion import Conversion

_OPSET = 17
_PRODUCER = "elastic-keras"


def write(conversion: "Conversion", path: Path) -> None:
    import tensorflow as tf

    onnx = _extra("onnx")
    tf2onnx = _extra("tf2onnx")
    _extra("onnxruntime")  # the check will need it
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    inputs = [conversion.inputs(None)]
    function = tf.function(conversion.forward())
    try:
        with silenced():
            model, _ = tf2onnx.convert.from_function(function, inputs, opset=_OPSET)
    except Exception as error:  # the converter's errors have no base class
        raise _not_convertible(brief(error)) from error
    _store_captures(model.graph, function.get_concrete_function(*inputs), onnx)
    _replace_erfc(model.graph, onnx)
    if foreign := sorted({node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}):
        raise _not_convertible(f"it has no {some(foreign)}")

    model.producer_name = _PRODUCER
    model.ClearField("producer_version")
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, {"class_names": json.dumps(conversion.about.class_names)})
    path.write_bytes(model.SerializeToString())


def _store_captures(graph: Any, traced: Any, onnx: Any) -> None:
    """The converter makes inputs of the arrays that are no variables, such as a Normalization layer's."""
    values = {inner.name: value for value, inner in traced.graph.captures}
    for port in [port for port in graph.input if port.name in values]:
        graph.initializer.append(onnx.numpy_helper.from_array(values[port.name].numpy(), port.name))
        graph.input.remove(port)


def _replace_erfc(graph: Any, onnx: Any) -> None:
    """TensorFlow's GELU uses it, and ONNX has only the error function itself."""
    nodes = []
    for node in graph.node:
        if node.op_type != "Erfc":
            nodes.append(node)
            continue
        one = f"{node.name}/one"
        erf = f"{node.name}/erf"
        nodes.append(onnx.helper.make_node("Constant", [], [one], value_float=1.0))
        nodes.append(onnx.helper.make_node("Erf", node.input, [erf]))
        nodes.append(onnx.helper.make_node("Sub", [one, erf], node.output))
    graph.ClearField("node")
    graph.node.extend(nodes)


def recognises(path: Path) -> bool:
    """The producer's name follows the two bytes of ONNX's version, and two of its own."""
    return first_bytes(path, 4 + len(_PRODUCER))[4:] == _PRODUCER.encode()


def load(path: Path) -> Loaded:
    runtime = _extra("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.log_severity_level = 4  # errors are raised anyway
    session = runtime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    shape = {port.name: port.shape for port in session.get_inputs()}["pixels"]
    widths = {port.name: port.shape[-1] for port in session.get_outputs()}

    def serve(x: Any) -> dict[str, Any]:
        return dict(zip(widths, session.run(None, {"pixels": x}), strict=True))

    return Loaded(Size(*shape[1:3]), widths, serve)


def _extra(name: str) -> Any:
    try:
        with silenced():
            return import_module(name)
    except ImportError as error:
        raise ElasticError(
            f"ONNX needs an extra: pip install 'elastic-keras[onnx]'. ({brief(error)})"
        ) from error


def _not_convertible(cause: str) -> ElasticError:
    return ElasticError(f"The model does not convert to ONNX: {cause}.\nUse --format litert or savedmodel.")
