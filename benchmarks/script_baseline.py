"""The script that a user would write instead: frozen ResNet18 features and logistic regression."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Files = Sequence[str | Path]


def script_predictions(train_files: Files, labels: Sequence, test_files: Files) -> np.ndarray:
    """Return the predicted label of each test file."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @torch.no_grad()
    def features(files: Files) -> np.ndarray:
        batches = (files[start : start + 32] for start in range(0, len(files), 32))
        images = ([transform(Image.open(x).convert("RGB")) for x in batch] for batch in batches)
        return torch.cat([model(torch.stack(batch)) for batch in images]).numpy()

    regression = LogisticRegression(C=0.1, class_weight="balanced", max_iter=2000)
    head = make_pipeline(StandardScaler(), regression).fit(features(train_files), labels)
    return head.predict(features(test_files))
