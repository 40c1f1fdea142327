"""The ONNX file in ONNX Runtime, against torch and Pillow."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import nn

from gda_lightning.classifier.resnet.network import ResNet
from gda_lightning.classifier.timm.network import TimmNetwork
from gda_lightning.classifier.trained import TrainedClassifier
from gda_lightning.commands.export.onnx_model import export_onnx
from gda_lightning.commands.export.resizing import FitToSize
from gda_lightning.data.images import to_float
from gda_lightning.data.preparation import Preparation
from gda_lightning.errors import RunError
from tests.helpers import ROOT, random_images

pytestmark = pytest.mark.slow

runtime = pytest.importorskip("onnxruntime")
CLASSES = ["ромашка", 'a "b", c', "猫"]
PILLOW = {"crop": ImageOps.fit, "pad": ImageOps.pad, "stretch": Image.Image.resize}


def resized(images, shape, fit):
    pictures = (Image.fromarray(x[..., 0] if shape[2] == 1 else x) for x in images)
    found = [PILLOW[fit](x, shape[1::-1], Image.Resampling.BICUBIC) for x in pictures]
    return np.stack(found).reshape(-1, *shape)


@pytest.mark.parametrize("fit", PILLOW)
@pytest.mark.parametrize("size", [(12, 16), (5, 4), (1, 1), (97, 40), (33, 210), (30, 40)])
def test_resizing_is_pillows(fit, size):
    images = random_images(2, (*size, 3)).images
    found = FitToSize(12, 16, fit)(torch.from_numpy(images)).permute(0, 2, 3, 1).numpy()
    errors = np.abs(found - resized(images, (12, 16, 3), fit))
    assert errors.max() <= (size != (12, 16))


class TinyDino(nn.Module):
    def __init__(self):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        self.model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=70))
        self.head = nn.Linear(8, 3)

    def forward(self, images):
        images = F.interpolate(images, (28, 28), mode="bicubic", antialias=True)
        return self.head(self.model(images).last_hidden_state[:, 1])


def tiny_timm():
    pytest.importorskip("timm")
    return TimmNetwork("test_resnet", 3, False, 32)


@pytest.mark.parametrize(
    ("build", "shape", "fit"),
    [
        (lambda: ResNet("resnet18", 3, 1, 2), (8, 12, 1), "pad"),
        (lambda: ResNet("resnet18", 3, 1, 2, stride=2), (8, 12, 1), "pad"),
        (tiny_timm, (16, 16, 1), "stretch"),
        (TinyDino, (40, 20, 3), "crop"),
    ],
)
def test_the_file_answers_as_torch_does(build, shape, fit, tmp_path, capfd):
    torch.manual_seed(0)
    network, file = build(), tmp_path / "out" / "model.onnx"
    export_onnx(TrainedClassifier(network, CLASSES, Preparation(shape, fit), 0.3), file)
    assert capfd.readouterr() == ("", "")
    assert network.training
    assert list(file.parent.iterdir()) == [file]
    assert str(ROOT).encode() not in file.read_bytes()
    session = runtime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES
    for count, size in ((1, shape[:2]), (5, shape[:2]), (2, (50, 31)), (1, (1, 1))):
        images = random_images(count, (*size, shape[2])).images
        with torch.no_grad():
            logits = network.eval()(to_float(torch.from_numpy(resized(images, shape, fit))))
        (found,) = session.run(["probabilities"], {"images": images})
        tolerance = 1e-5 if size == shape[:2] else 1e-3
        assert found == pytest.approx((logits / 0.3).softmax(1).numpy(), abs=tolerance)
    for wrong in (images.astype(np.float32), np.zeros((1, 8, 8, 4 - shape[2]), np.uint8)):
        with pytest.raises(Exception, match="INVALID_ARGUMENT"):
            session.run(None, {"images": wrong})


class OtherWhenExported(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, images):
        return images.mean((2, 3)) * (-9 if torch.compiler.is_exporting() else 9)


def test_a_wrong_export_leaves_the_old_file(tmp_path):
    (file := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(RunError, match="differ from torch's"):
        export_onnx(TrainedClassifier(OtherWhenExported(), CLASSES, Preparation((4, 4, 3))), file)
    assert file.read_text() == "old"
