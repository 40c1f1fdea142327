"""Kills, signals, damage and a full disk lose nothing finished, and never change a result."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from gda_lightning.classifier import Classifier
from gda_lightning.engine.launch import reserved_port
from gda_lightning.errors import RunError
from gda_lightning.generators import Generator, load_generator
from tests.helpers import QUICK, ROOT, as_arguments, tiny

pytestmark = pytest.mark.slow

LONG = {**QUICK, "mG": 0, "steps": 10**5, "checkpoint_every": 20, "out": "run"}


@pytest.fixture
def start():
    """Start Python in the background. Whatever still runs at the end is killed."""
    started = []

    def run(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        started.append(subprocess.Popen([sys.executable, *arguments], env=environment))
        return started[-1]

    yield run
    for process in started:
        process.terminate()
        process.wait(90)


@pytest.fixture
def port():
    with reserved_port() as number:
        yield number


def gda(keys):
    return "-m", "gda_lightning", "train", *as_arguments(keys)


def wait_for(path, process):
    deadline = time.monotonic() + 200
    while not Path(path).exists():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children_of(process):
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It may have ended meanwhile.
            if int(file.read_text().rpartition(")")[2].split()[1]) == process.pid:
                yield int(file.parent.name)


def assert_same_weights(*runs):
    torch.testing.assert_close(*(load_file(f"{x}/model.safetensors") for x in runs), rtol=0, atol=0)


def flip_a_byte(path):
    content = bytearray(Path(path).read_bytes())
    content[len(content) // 2] ^= 0xFF
    Path(path).write_bytes(content)


def test_kills_at_random_moments_end_with_identical_weights(python):
    done = python(ROOT / "benchmarks" / "kills.py", 3)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 kills" in done.stdout


@pytest.mark.parametrize(("number", "devices"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_saves_and_exits_non_zero(number, devices, start):
    process = start(*gda({**LONG, "checkpoint_every": 10**6, "trainer.devices": devices}))
    wait_for("run/samples.png", process)
    time.sleep(1)
    process.send_signal(number)
    assert process.wait(60) == 128 + number
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["global_step"] > 0
    assert not Path("run/results.json").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks in /proc")
def test_a_dead_rank_ends_the_job(start):
    process = start(*gda({**LONG, "trainer.devices": 2}))
    wait_for("run/checkpoints/last.ckpt", process)
    first, second = children_of(process)
    os.kill(second, signal.SIGKILL)
    assert process.wait(60) == 1
    assert not Path(f"/proc/{first}").exists()


@pytest.mark.parametrize("entry", ["generator.safetensors", "pool.npz"])
def test_a_damaged_cache_entry_is_made_again(entry, train, capsys):
    train(out="first", cache="cache")
    flip_a_byte(next(Path("cache").rglob(entry)))
    train(out="second", cache="cache")
    assert "damaged" in capsys.readouterr().err
    assert_same_weights("first", "second")


def test_a_full_disk_and_then_a_damaged_checkpoint(train, monkeypatch):
    keys, flush = {"steps": 12, "checkpoint_every": 3}, os.fsync
    train(**keys, out="whole")

    def full(file):
        if Path("cut/checkpoints/previous.ckpt").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        flush(file)

    step = Classifier.training_step

    def filling(self, batch, batch_idx):
        if batch_idx == 7:
            patch.setattr(os, "fsync", full)
        return step(self, batch, batch_idx)

    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "training_step", filling)
        with pytest.raises(RunError, match="disk is full"):
            train(**keys, out="cut")
    Path("cut/checkpoints/last.ckpt").write_bytes(
        Path("cut/checkpoints/last.ckpt").read_bytes()[:999]
    )
    assert train(**keys, out="cut")["resumed_from_step"] == 3
    assert_same_weights("whole", "cut")


def test_interrupted_sampling_keeps_its_batches(sample, monkeypatch):
    draw, drawn = Generator.sample_batch, []

    def failing_once(self, index, seed):
        drawn.append(index)
        if len(drawn) == 3:
            raise MemoryError
        return draw(self, index, seed)

    monkeypatch.setattr(Generator, "sample_batch", failing_once)
    with pytest.raises(RunError, match="memory is full"):
        sample(mG=3000, cache="cache")
    flip_a_byte(next(Path("cache").rglob("0-*.npz")))
    out = Path(sample(mG=3000, cache="cache")["out"])
    assert drawn == [0, 1, 2, 0, 2]
    expected = load_generator(out / "generator.safetensors").sample(3000).images
    assert np.array_equal(np.load(out / "samples.npz")["image"], expected)


def test_two_runs_share_one_cache(start):
    keys = {**QUICK, **tiny("edm"), "generator.steps": 200, "cache": "cache"}
    processes = [start(*gda({**keys, "out": name})) for name in ("a", "b")]
    assert [process.wait(200) for process in processes] == [0, 0]
    timed = [json.loads(Path(x, "results.json").read_text())["seconds"] for x in "ab"]
    assert sum("fit" in seconds for seconds in timed) == 1
    assert_same_weights("a", "b")


@pytest.mark.parametrize("caches", [("shared", "shared"), ("first", "second")], ids="+".join)
def test_two_nodes_under_torchrun(caches, port, start, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    keys = {**QUICK, **tiny("edm"), "mG": 2500, "trainer.num_nodes": 2, "out": "run"}
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={port}", "--local-addr=127.0.0.1"]
    nodes = [
        start(*torchrun, f"--node-rank={rank}", *gda({**keys, "cache": cache}))
        for rank, cache in enumerate(caches)
    ]
    assert [node.wait(200) for node in nodes] == [0, 0]
    results = json.loads(Path("run/results.json").read_text())
    assert (results["world_size"], results["test"]["n"]) == (2, 597)
    assert results["gap"]["heldout"] == pytest.approx(1 - results["validation"]["accuracy"])
    expected = load_generator(results["provenance"]["generator_file"]).sample(4500).images
    for cache in caches:
        assert np.array_equal(
            np.load(next(Path(cache).rglob("pool.npz")))["image"][:4500], expected
        )
