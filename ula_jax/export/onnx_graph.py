"""Builds an ONNX graph a node at a time. Only this file needs the `onnx` library."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ula_jax import __version__

_OPSET = 17  # The first with LayerNormalization. Older runtimes read no later one.


class Graph:
    """A value is known by its name. The graph has one input, whose first axis is the batch."""

    def __init__(self, input_name: str, dtype: type, shape: Sequence[int]) -> None:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._input = helper.make_tensor_value_info(input_name, kind, ["batch", *shape])
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node, and returns its first output. An input is a value's name, or a constant."""
        output = f"{operator}_{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [output + "_" * at for at in range(outputs)]
        self._nodes.append(helper.make_node(operator, names, results, output, **attributes))
        return output

    def as_float(self, value: str) -> str:
        return self("Cast", value, to=onnx.TensorProto.FLOAT)

    def serialized(self, logits: str, num_classes: int, metadata: Mapping[str, str]) -> bytes:
        output = helper.make_tensor_value_info(
            "logits", onnx.TensorProto.FLOAT, ["batch", num_classes]
        )
        nodes = [*self._nodes, helper.make_node("Identity", [logits], [output.name])]
        model = helper.make_model_gen_version(
            helper.make_graph(nodes, "classifier", [self._input], [output], self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="ula-jax",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _constant(self, values: Any) -> str:
        array, name = np.asarray(values), f"constant_{len(self._constants)}"
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self._constants.append(numpy_helper.from_array(array, name))
        return name
