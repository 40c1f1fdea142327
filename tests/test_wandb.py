"""A real offline W&B run, read back from its log."""

import json
import struct
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from gda_lightning.runtime import loggers
from tests.helpers import tiny

pytestmark = pytest.mark.slow

BLOCK, HEADER = 32768, 7
WHOLE, LAST_PIECE = 1, 4


def read_records(path):
    """The file is a LevelDB log of protocol buffers."""
    content, position, pieces = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(content):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pieces += content[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (WHOLE, LAST_PIECE):
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.parametrize("devices", [1, 2])
def test_config_metrics_and_images_are_logged_once_under_out(devices, train):
    results = train(f"trainer.devices={devices}", **tiny("edm"), logger="wandb", out="run")
    (log,) = Path().rglob("*.wandb")
    assert log.is_relative_to("run")
    records = list(read_records(log))
    config = next(values(x.run.config.update) for x in records if x.HasField("run"))
    assert (config["mG"], config["generator"]["name"]) == (200, "edm")
    rows = [values(x.history.item) for x in records if x.HasField("history")]
    gaps = [(row["trainer/global_step"], row["gap/gap"]) for row in rows if "gap/gap" in row]
    assert gaps == [(x["step"], pytest.approx(x["gap"])) for x in results["history"]]
    accuracies = [row["test/accuracy"] for row in rows if "test/accuracy" in row]
    assert accuracies == [results["test"]["accuracy"]]
    pictures = {file.name.partition("_")[0] for file in log.parent.rglob("*.png")}
    assert pictures == {"samples", "neighbours", "gap", "confusion", "mistakes"}


def test_without_credentials_it_goes_offline(monkeypatch, server):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", "absent")
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    with loggers.wandb_logger(Path("run"), {"name": None}, {}) as logger:
        assert logger.experiment.offline
    assert not server.requests
