"""A classifier as one ONNX file, from uint8 images to calibrated probabilities."""

import copy
import json
import logging
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gda_lightning.classifier.backbones.backbone import Backbone
from gda_lightning.commands.export.resizing import FitToSize
from gda_lightning.data.images import Shape, to_float
from gda_lightning.errors import InputError, RunError, import_extra
from gda_lightning.metrics.calibration import Calibration
from gda_lightning.store.files import FORMAT, atomic

OPSET = 18  # This is the first opset with antialiased resizing.
INPUT = "images"
OUTPUT = "probabilities"
MAX_WEIGHT_BYTES = 2**31 - 2**26  # This is protobuf's limit, less some room for the graph.
TOLERANCE = 1e-4
CHATTY_LOGGERS = "torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir"


class _Deployed(nn.Module):
    def __init__(self, resize: FitToSize, network: nn.Module, calibration: Calibration) -> None:
        super().__init__()
        self.resize, self.network, self.calibration = resize, network, calibration
        self.offsets = torch.tensor(calibration.decision_weights or (1.0,)).log()

    def forward(self, pixels: Tensor) -> Tensor:
        logits = self.network(self.resize(pixels) / 127.5 - 1)
        return (logits / self.calibration.temperature - self.offsets).softmax(1)


@contextmanager
def _quiet() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, CHATTY_LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _traced(deployed: _Deployed, shape: Shape) -> Any:
    # Tracing would fix a length of 1, or two equal lengths, in the graph.
    example = torch.zeros(2, shape[0] + 3, shape[0] + shape[1] + 5, shape[2], dtype=torch.uint8)
    try:
        program = torch.onnx.export(
            deployed,
            (example,),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "N", 1: "H", 2: "W"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"torch cannot export this network to ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def _clean_graph(model: Any, onnx: Any) -> None:
    for node in model.graph.node:
        del node.metadata_props[:]  # These are stack traces, with the user's own paths.
        given = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        if node.op_type == "Resize" and given.get("antialias"):
            # torch antialiases as Pillow does, which is not ONNX's default.
            given |= {"cubic_coeff_a": -0.5, "exclude_outside": 1}
            del node.attribute[:]
            node.attribute.extend(onnx.helper.make_attribute(*x) for x in given.items())


def _largest_difference(session: Any, deployed: _Deployed, shape: Shape) -> float:
    """Compare the file with torch on noise of three contrasts, at a batch size not traced."""
    noise = np.random.default_rng(0).integers(256, size=(3, *shape))
    pixels = (noise // np.array([1, 2, 8]).reshape(-1, 1, 1, 1)).astype(np.uint8)
    logits = deployed.network(to_float(torch.from_numpy(pixels)))
    (found,) = session.run(None, {INPUT: pixels})
    return float(np.abs(found - deployed.calibration.probabilities(logits.numpy())).max())


@torch.no_grad()
def export_onnx(
    network: nn.Module,
    classes: Sequence[str],
    shape: Shape,
    calibration: Calibration,
    fit: str,
    file: Path,
    fill: int | None = 0,
) -> float:
    """Write `file` if ONNX Runtime agrees with torch, and return their largest difference.

    Args:
        network: It maps (N, C, H, W) floats in -1..1, for images of `shape`, to logits.
        fit: How images of another size get to `shape`: "crop", "pad" or "stretch".
        fill: The grey level that "pad" fills with, or None to repeat the image's edge.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime sends usage data otherwise.
    onnx, _, runtime = (
        import_extra(x, "export", "onnx") for x in ("onnx", "onnxscript", "onnxruntime")
    )
    if not 0 < (temperature := calibration.temperature) < math.inf:
        raise InputError(f"the temperature must be above 0; got {temperature}.")
    resize = FitToSize(*shape[:2], fit, fill)
    size = 4 * sum(tensor.numel() for tensor in network.state_dict().values())
    if size > MAX_WEIGHT_BYTES:
        raise InputError(f"the network takes {size / 1e9:.1f} GB, and one ONNX file holds 2 GB.")
    deployed = _Deployed(resize, copy.deepcopy(network).cpu().float(), calibration).eval()
    for part in deployed.modules():
        if isinstance(part, Backbone):
            part.in_bfloat16 = False  # The file computes in float32, and so must its check.
    outputs = deployed(torch.zeros(1, *shape, dtype=torch.uint8)).shape[1]
    if outputs != len(classes):
        raise InputError(f"the network has {outputs} outputs for {len(classes)} class names.")
    with _quiet():
        model = _traced(deployed, shape)
    _clean_graph(model, onnx)
    model.doc_string = (
        f"Takes '{INPUT}', uint8 (N, H, W, {shape[2]}) in {'RGB' if shape[2] == 3 else 'grey'}, of "
        f"any N, H and W. Gives '{OUTPUT}', float32 (N, {len(classes)}), in the order of the "
        "metadata's 'classes'. The predicted class has the largest probability times its entry in "
        "'decision_weights'. Resizing and scaling are inside. Decoding, turning upright by EXIF, "
        "laying transparency over white and converting between grey and colour are not."
    )
    facts = {"format": FORMAT, "classes": list(classes), "shape": shape, "fit": fit}
    facts |= {"temperature": float(temperature), "usage": model.doc_string}
    facts["decision_weights"] = calibration.decision_weights or [1.0] * len(classes)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    content = model.SerializeToString()
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    difference = _largest_difference(session, deployed, shape)
    if not difference <= TOLERANCE:  # This also catches nan.
        raise RunError(
            f"the exported probabilities differ from torch's by {difference:.2g}, and at most "
            f"{TOLERANCE:g} is allowed, so {file} was not written."
        )
    with atomic(file) as temporary:
        temporary.write_bytes(content)
    return difference
