"""The twenty layouts of `../shared/inputs/make_cases.py`, against the readings that it gives."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from gda_lightning.data.splits import split
from tests.helpers import ROOT
from tests.image_sets import read

SCRIPT = ROOT.parent / "shared" / "inputs" / "make_cases.py"


@pytest.mark.skipif(not SCRIPT.exists(), reason="needs ../shared")
@pytest.mark.slow
def test_each_case_is_read_rightly():
    script = runpy.run_path(str(SCRIPT))
    rows = list(script["rows"]())
    means = [np.mean([x[3] for x in rows if x[2] == name], 0) for name in script["NAMES"]]
    for name, right in script["write"](Path(), script["CASES"]).items():
        keys = dict(key.removeprefix("data.").split("=") for key in right["keys"])
        keys |= {"label": "filename"} if name == "labels_in_file_names" else {}
        data = split("files", read(right["path"], **keys), None, None, 0)
        assert sorted(data.classes) == sorted(right["classes"]), name
        assert sum(map(len, data.splits.values())) == right["images"], name
        assert right["test"] in (None, len(data.test)), name
        for label, mean in zip(right["classes"], means, strict=True):
            images = data.train.images[data.train.labels == data.classes.index(label), ..., 0]
            assert np.abs(images.mean(0) - mean).mean() < 12, name
