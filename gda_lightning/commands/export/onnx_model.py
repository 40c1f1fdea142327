"""A classifier as one ONNX file, from uint8 images to probabilities, labels and flags."""

import copy
import io
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gda_lightning.classifier.backbones.backbone import Backbone
from gda_lightning.classifier.familiarity import contrast, logits_and_features
from gda_lightning.classifier.trained import TrainedClassifier
from gda_lightning.commands.export.plain import with_plain_operators
from gda_lightning.commands.export.resizing import FitToSize
from gda_lightning.data.images import Shape
from gda_lightning.errors import InputError, RunError, import_extra
from gda_lightning.store.files import FORMAT, atomic

OPSET = 18  # This is the first opset with antialiased resizing.
PLAIN_OPSET = 20  # This one has GELU as an operator. OpenCV 4 crashes on its spelled-out form.
INPUT = "images"
MAX_WEIGHT_BYTES = 2**31 - 2**26  # This is protobuf's limit, less some room for the graph.
TOLERANCE = 1e-4
CHATTY_LOGGERS = "torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir"


def output_names(classifier: TrainedClassifier) -> list[str]:
    strange = ["unfamiliarity", "unfamiliar"] if classifier.familiarity else []
    return ["probabilities", "label", *strange]


class _Deployed(nn.Module):
    """The whole classifier. In its `plain` form it resizes nothing, and has no booleans."""

    def __init__(self, classifier: TrainedClassifier, plain: bool) -> None:
        super().__init__()
        self.network, self.familiarity = classifier.network, classifier.familiarity
        self.calibration, self.plain = classifier.calibration, plain
        self.resize = FitToSize(*classifier.shape[:2], classifier.preparation.fit)
        classes = len(classifier.classes)
        self.weights = torch.tensor(classifier.decision_weights or (1.0,) * classes)
        self.offsets = self.weights.log()
        if classifier.operating:
            self.is_other = 1.0 * (torch.arange(classes) != classifier.operating[0])

    def _label(self, probabilities: Tensor) -> Tensor:
        weighted = probabilities * self.weights
        if self.calibration.operating:
            alarm = (probabilities * self.is_other).sum(1, keepdim=True)
            passes = (self.calibration.operating[1] - alarm).sign()  # It is 1, 0 or -1.
            negative = (1 - self.is_other) * (2 * self.weights.max())
            weighted = weighted * self.is_other + passes * negative
        return weighted.argmax(1, keepdim=True)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        images = (pixels if self.plain else self.resize(pixels)) / 127.5 - 1
        logits, features = logits_and_features(self.network, images)
        probabilities = (logits / self.calibration.temperature - self.offsets).softmax(1)
        columns = [self._label(probabilities)]
        if self.familiarity:
            score = self.familiarity(features, contrast(images))
            columns += [score, (score - 1).sign().relu() if self.plain else score > 1]
        return probabilities, *(column if self.plain else column[:, 0] for column in columns)


@contextmanager
def _quiet() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, CHATTY_LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _traced(deployed: _Deployed, shape: Shape, outputs: list[str]) -> Any:
    height, width, channels = shape
    example, open_axes = torch.zeros(1, channels, height, width), None
    if not deployed.plain:
        # Tracing would fix a length of 1, or two equal lengths, in the graph.
        example = torch.zeros(2, height + 3, height + width + 5, channels, dtype=torch.uint8)
        open_axes = ({0: "N", 1: "H", 2: "W"},)
    try:
        program = torch.onnx.export(
            deployed,
            (example,),
            input_names=[INPUT],
            output_names=outputs,
            dynamic_shapes=open_axes,
            opset_version=PLAIN_OPSET if deployed.plain else OPSET,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"torch cannot export this network to ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def _state_kernel_sizes(model: Any, onnx: Any) -> None:
    """ONNX lets a convolution's weights imply its size, and OpenCV 4.11 does not."""
    shapes = {weights.name: weights.dims for weights in model.graph.initializer}
    for value in model.graph.value_info:  # The graph computes some weights from others.
        shapes[value.name] = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
    for node in model.graph.node:
        is_stated = any(attribute.name == "kernel_shape" for attribute in node.attribute)
        if node.op_type == "Conv" and not is_stated and node.input[1] in shapes:
            size = shapes[node.input[1]][2:]
            node.attribute.append(onnx.helper.make_attribute("kernel_shape", size))


def _clean_graph(model: Any, onnx: Any) -> None:
    for node in model.graph.node:
        del node.metadata_props[:]  # These are stack traces, with the user's own paths.
        given = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        if node.op_type == "Resize" and given.get("antialias"):
            # torch antialiases as Pillow does, which is not ONNX's default.
            given |= {"cubic_coeff_a": -0.5, "exclude_outside": 1}
            del node.attribute[:]
            node.attribute.extend(onnx.helper.make_attribute(*x) for x in given.items())


def _largest_difference(session: Any, classifier: TrainedClassifier, plain: bool) -> float:
    """Compare the file with torch on noise of three contrasts, at a batch size not traced."""
    noise = np.random.default_rng(0).integers(256, size=(3, *classifier.shape))
    pixels = (noise // np.array([1, 2, 8]).reshape(-1, 1, 1, 1)).astype(np.uint8)
    batches = list(pixels.transpose(0, 3, 1, 2)[:, None].astype(np.float32)) if plain else [pixels]
    outputs = zip(*(session.run(None, {INPUT: batch}) for batch in batches), strict=True)
    probabilities, _, *strange = map(np.concatenate, outputs)
    expected = classifier.outputs_of_prepared(pixels)
    differences = [np.abs(probabilities - expected.probabilities).max()]
    if strange:  # This score has no upper end, so its difference is relative.
        scores = strange[0].ravel()
        differences.append((np.abs(scores - expected.unfamiliarity) / (1 + scores)).max())
    return float(np.max(differences))


def _describe(model: Any, classifier: TrainedClassifier, plain: bool, onnx: Any) -> None:
    (height, width, channels), classes = classifier.shape, classifier.classes
    takes, inside = f"uint8 (N, H, W, {channels}) of any N, H and W", "Resizing and scaling are"
    if plain:
        takes, inside = f"float32 (1, {channels}, {height}, {width}) in 0..255", "Scaling is"
    model.doc_string = (
        f"Takes '{INPUT}', {takes}, in {'RGB' if channels == 3 else 'grey'}. Gives "
        f"'probabilities', float32 (N, {len(classes)}) in the order of the metadata's 'classes', "
        "and the predicted class's number as 'label'. Where there is an 'unfamiliar' output, it "
        f"marks labels that cannot be trusted. {inside} inside. Decoding, turning upright by EXIF, "
        "laying transparency over white and converting between grey and colour are not."
    )
    facts: dict[str, Any] = {
        "format": FORMAT,
        "classes": classes,
        "shape": classifier.shape,
        "fit": classifier.preparation.fit,
        "temperature": classifier.calibration.temperature,
        "usage": model.doc_string,
        "decision_weights": classifier.decision_weights or [1.0] * len(classes),
    }
    if classifier.operating:
        facts |= {
            "negative": classes[classifier.operating[0]],
            "threshold": classifier.operating[1],
        }
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})


@torch.no_grad()
def export_onnx(classifier: TrainedClassifier, file: Path, plain: bool = False) -> float:
    """Write `file` if ONNX Runtime agrees with torch, and return their largest difference."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime sends usage data otherwise.
    onnx, _, runtime = (
        import_extra(x, "export", "onnx") for x in ("onnx", "onnxscript", "onnxruntime")
    )
    size = 4 * sum(tensor.numel() for tensor in classifier.network.state_dict().values())
    if size > MAX_WEIGHT_BYTES:
        raise InputError(f"the network takes {size / 1e9:.1f} GB, and one ONNX file holds 2 GB.")
    classifier = replace(classifier, network=copy.deepcopy(classifier.network).float().eval())
    for part in classifier.network.modules():
        if isinstance(part, Backbone):
            part.in_bfloat16 = False  # The file computes in float32, and so must its check.
    with _quiet():
        deployed = _Deployed(classifier, plain).eval()
        model = _traced(deployed, classifier.shape, output_names(classifier))
    _clean_graph(model, onnx)
    _state_kernel_sizes(model, onnx)
    if plain:
        model = with_plain_operators(model, onnx, runtime)
    _describe(model, classifier, plain, onnx)
    content = model.SerializeToString()
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    difference = _largest_difference(session, classifier, plain)
    if not difference <= TOLERANCE:  # This also catches nan.
        raise RunError(
            f"the exported outputs differ from torch's by {difference:.2g}, and at most "
            f"{TOLERANCE:g} is allowed, so {file} was not written."
        )
    with atomic(file) as temporary:
        temporary.write_bytes(content)
    return difference
