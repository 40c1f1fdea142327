"""Rewrites a graph of fixed size in the few operators that small runtimes such as OpenCV have."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F


def _with_constants_folded(model: Any, onnx: Any, runtime: Any) -> Any:
    """Have ONNX Runtime compute whatever does not depend on the image. It adds no operators."""
    with TemporaryDirectory() as folder:
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.log_severity_level = 3
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _resizing_matrix(old: int, new: int, attributes: dict[str, Any]) -> np.ndarray:
    """Return the (old, new) matrix that resizes one axis, by resizing the identity."""
    mode = "bicubic" if attributes["mode"] == b"cubic" else "bilinear"
    identity, antialias = torch.eye(old)[None, None], bool(attributes.get("antialias"))
    return F.interpolate(identity, (old, new), mode=mode, antialias=antialias)[0, 0].numpy()


def _shapes(model: Any, onnx: Any) -> dict[str, list[int]]:
    inferred = onnx.shape_inference.infer_shapes(model).graph
    values = (*inferred.input, *inferred.value_info)
    return {x.name: [axis.dim_value for axis in x.type.tensor_type.shape.dim] for x in values}


def _resize_by_matrices(model: Any, onnx: Any) -> None:
    """OpenCV has neither cubic nor antialiased resizing, and two matrix products do the same."""
    shapes, nodes = _shapes(model, onnx), []
    for node in model.graph.node:
        attributes = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        if node.op_type != "Resize" or attributes["mode"] == b"nearest":
            nodes.append(node)
            continue
        source, name = node.input[0], node.output[0]
        for axis, target in ((3, f"{name}_wide"), (2, name)):
            matrix = _resizing_matrix(shapes[node.input[0]][axis], shapes[name][axis], attributes)
            weights, product = f"{target}_weights", f"{target}_product"
            model.graph.initializer.append(onnx.numpy_helper.from_array(matrix, weights))
            nodes.append(onnx.helper.make_node("MatMul", [source, weights], [product]))
            nodes.append(onnx.helper.make_node("Transpose", [product], [target], perm=[0, 1, 3, 2]))
            source = target
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _drop_nan_guards(model: Any, onnx: Any) -> None:
    """Attention is exported with a boolean guard for fully masked rows, and nothing is masked."""
    guards = {node.output[0] for node in model.graph.node if node.op_type == "IsNaN"}
    for node in list(model.graph.node):
        if node.op_type == "Where" and node.input[0] in guards:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[2:], node.output))
        elif node.op_type == "IsNaN":
            model.graph.node.remove(node)


def _unshare_constants(model: Any) -> None:
    """Give each node constants of its own. OpenCV miscounts the inputs of nodes that share any."""
    constants, used = {x.name: x for x in model.graph.initializer}, set()
    for number, node in enumerate(model.graph.node):
        for position, name in enumerate(node.input):
            if name in constants and name in used:
                twin = model.graph.initializer.add()
                twin.CopyFrom(constants[name])
                twin.name = node.input[position] = f"{name}_{number}_{position}"
            used.add(name)


def with_plain_operators(model: Any, onnx: Any, runtime: Any) -> Any:
    _drop_nan_guards(model, onnx)
    model = _with_constants_folded(model, onnx, runtime)
    _resize_by_matrices(model, onnx)
    _unshare_constants(model)
    return model
