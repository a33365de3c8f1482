"""A LiteRT file's graph, opened for editing. Tensors are known by their numbers."""

from copy import copy
from typing import Any

import flatbuffers
import numpy as np
from tensorflow.lite.python import schema_py_generated as schema

Operator = Any
ABSENT = -1  # an optional input
MOST_JOINED = 10  # inputs of a concatenation, in TFLite Micro
_ALIGNMENT = 16
_KINDS = {code: kind for kind, code in vars(schema.BuiltinOperator).items() if kind.isupper()}
# Any other operator that we add has taken int8 since its second version.
_INT8_VERSIONS = {"FULLY_CONNECTED": 4, "QUANTIZE": 1, "RESHAPE": 1}


class Graph:
    """`outputs` are by their names in the signature. What they do not need is left out of `content`."""

    def __init__(self, content: bytes) -> None:
        self._model = schema.ModelT.InitFromObj(schema.Model.GetRootAsModel(content, 0))
        self._model.metadata = self._model.metadata or []
        main = self._model.subgraphs[0]
        self.tensors = main.tensors
        self.operators: list[Operator] = main.operators
        self.input = int(main.inputs[0])
        self.outputs = {port.name.decode(): port.tensorIndex for port in self._model.signatureDefs[0].outputs}

    def kind(self, operator: Operator) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return _KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def maker(self, tensor: int, kind: str) -> Operator | None:
        """The operator that computes a tensor, if it is of this kind."""
        makers = (operator for operator in self.operators if tensor in operator.outputs)
        return next((operator for operator in makers if self.kind(operator) == kind), None)

    def parts(self, tensor: int, name: str) -> dict[str, int]:
        """What is joined to make it, or else the tensor itself, under names that start so."""
        joining = self.maker(tensor, "CONCATENATION")
        parts = joining.inputs if joining else [tensor]
        return {f"{name}-{number}": int(part) for number, part in enumerate(parts)}

    def shape(self, tensor: int) -> list[int]:
        return list(map(int, self.tensors[tensor].shape))

    def is_float(self, tensor: int) -> bool:
        return self.tensors[tensor].type == schema.TensorType.FLOAT32

    def constant(self, tensor: int, dtype: type = np.float32) -> np.ndarray | None:
        """None for a tensor that is computed."""
        data = self._model.buffers[self.tensors[tensor].buffer].data
        return None if data is None else data.view(dtype).reshape(self.shape(tensor))

    def add_tensor(
        self, shape: list[int], dtype: Any, scale: float | None = None, zero_point: int = 0
    ) -> int:
        """With a `scale`, an integer stands for `scale * (integer - zero_point)`."""
        tensor = schema.TensorT()
        tensor.name = f"added-{len(self.tensors)}"
        tensor.shape = shape
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = [scale]
            tensor.quantization.zeroPoint = [zero_point]
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_constant(self, values: np.ndarray, scale: float | None = None, zero_point: int = 0) -> int:
        tensor = self.add_tensor(list(values.shape), values.dtype, scale, zero_point)
        self.tensors[tensor].buffer = self._add_buffer(values.tobytes())
        return tensor

    def add_operator(self, kind: str, inputs: list[int], output: int, options: Any = None) -> None:
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = code.builtinCode
        code.version = _INT8_VERSIONS.get(kind, 2)
        self._model.operatorCodes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self._model.operatorCodes) - 1
        operator.inputs = inputs
        operator.outputs = [output]
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.operators.append(operator)

    def append(self, other: "Graph") -> None:
        """Its inputs are this graph's outputs of the same names, which its own replace. This uses it up."""
        ports = other._model.signatureDefs[0].inputs
        numbers = {ABSENT: ABSENT} | {port.tensorIndex: self.outputs[port.name.decode()] for port in ports}
        for number, tensor in enumerate(other.tensors):
            tensor.buffer += len(self._model.buffers)
            numbers.setdefault(number, len(self.tensors) + number)
        for operator in other.operators:
            operator.opcodeIndex += len(self._model.operatorCodes)
            operator.inputs = [numbers[tensor] for tensor in operator.inputs]
            operator.outputs = [numbers[tensor] for tensor in operator.outputs]
        self._model.buffers += other._model.buffers
        self._model.operatorCodes += other._model.operatorCodes
        self.tensors += other.tensors
        self.operators += other.operators
        self.outputs = {name: numbers[tensor] for name, tensor in other.outputs.items()}

    def set_range(self, tensor: int, low: float, high: float) -> None:
        """For the quantiser to read."""
        self.tensors[tensor].quantization = schema.QuantizationParametersT()
        self.tensors[tensor].quantization.min = [low]
        self.tensors[tensor].quantization.max = [high]

    def set_metadata(self, name: str, data: bytes) -> None:
        entry = schema.MetadataT()
        entry.name = name.encode()
        entry.buffer = self._add_buffer(data)
        self._model.metadata = [*(old for old in self._model.metadata if old.name != entry.name), entry]

    def narrow_concatenations(self) -> None:
        """Join many tensors a few at a time, which is all that TFLite Micro can do."""
        for operator in [found for found in self.operators if self.kind(found) == "CONCATENATION"]:
            axis = operator.builtinOptions.axis
            while len(operator.inputs) > MOST_JOINED:
                first = list(operator.inputs[:MOST_JOINED])
                joined = copy(self.tensors[operator.outputs[0]])
                joined.name = f"joined-{len(self.tensors)}"
                joined.shape = self.shape(first[0])
                joined.shape[axis] = sum(self.shape(tensor)[axis] for tensor in first)
                joined.shapeSignature = None
                self.tensors.append(joined)
                self.add_operator("CONCATENATION", first, len(self.tensors) - 1, operator.builtinOptions)
                operator.inputs = [len(self.tensors) - 1, *operator.inputs[MOST_JOINED:]]

    def schedule(self) -> list[Operator]:
        """The operators that the outputs need, each as early as it can run.

        The converter leaves some pooling to the end, which keeps every pooled tensor in memory until then.
        """
        makers = {tensor: operator for operator in self.operators for tensor in operator.outputs}
        levels: dict[Operator, int] = {}
        waiting = [makers[tensor] for tensor in self.outputs.values() if tensor in makers]
        while waiting:
            earlier = [makers[tensor] for tensor in waiting[-1].inputs if tensor in makers]
            if unplaced := [operator for operator in earlier if operator not in levels]:
                waiting += unplaced
            else:
                levels[waiting.pop()] = 1 + max((levels[operator] for operator in earlier), default=0)
        return sorted(levels, key=levels.__getitem__)

    def content(self) -> bytes:
        model = copy(self._model)
        operators = [copy(operator) for operator in self.schedule()]
        main = self._main_of(operators)
        others = model.subgraphs[1:]
        model.subgraphs = [main, *others]
        if not others:
            self._keep_used_codes(model, operators)

        holders = [*model.metadata, *(tensor for graph in model.subgraphs for tensor in graph.tensors)]
        used = {holder.buffer for holder in holders}
        model.buffers = [_Buffer(old.data if n in used else None) for n, old in enumerate(model.buffers)]

        signature = copy(model.signatureDefs[0])
        signature.inputs = [_port(signature.inputs[0].name.decode(), main, main.inputs[0])]
        signature.outputs = [_port(name, main, n) for name, n in zip(self.outputs, main.outputs, strict=True)]
        model.signatureDefs = [signature]

        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _main_of(self, operators: list[Operator]) -> Any:
        """The subgraph of these operators, which get new numbers for their tensors."""
        numbers = {ABSENT: ABSENT}

        def renumbered(tensors: Any) -> list[int]:
            return [numbers.setdefault(int(tensor), len(numbers) - 1) for tensor in tensors]

        main = copy(self._model.subgraphs[0])
        main.inputs = renumbered([self.input])
        main.outputs = renumbered(self.outputs.values())
        for operator in operators:
            operator.inputs = renumbered(operator.inputs)
            operator.outputs = renumbered(operator.outputs)
            if operator.intermediates is not None:
                operator.intermediates = renumbered(operator.intermediates)
        main.operators = operators
        main.tensors = [copy(self.tensors[tensor]) for tensor in numbers if tensor != ABSENT]
        return main

    def _keep_used_codes(self, model: Any, operators: list[Operator]) -> None:
        """One for each kind, in the latest version that is used."""
        codes: dict[str, Any] = {}
        for operator in operators:
            kind = self.kind(operator)
            code = self._model.operatorCodes[operator.opcodeIndex]
            if kind not in codes or code.version > codes[kind].version:
                codes[kind] = code
            operator.opcodeIndex = list(codes).index(kind)
        model.operatorCodes = list(codes.values())

    def _add_buffer(self, data: bytes) -> int:
        self._model.buffers.append(_Buffer(np.frombuffer(data, np.uint8)))
        return len(self._model.buffers) - 1


class _Buffer(schema.BufferT):
    """Runtimes read weights in place, and the generated class forgets the alignment that the schema asks."""

    def __init__(self, data: np.ndarray | None) -> None:
        super().__init__()
        self.data = data

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def options(table: str, **fields: Any) -> Any:
    """An operator's options, by their names in LiteRT's schema."""
    found = getattr(schema, f"{table}OptionsT")()
    vars(found).update(fields)
    return found


def _port(name: str, main: Any, tensor: int) -> Any:
    """The tensor gets that name too, for runtimes that do not read signatures."""
    main.tensors[tensor].name = name
    port = schema.TensorMapT()
    port.name = name
    port.tensorIndex = tensor
    return port
