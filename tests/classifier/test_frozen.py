from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.backbones import int8
from gda_lightning.classifier.backbones.backbone import Backbone, load_backbone, rebuild_backbone
from gda_lightning.classifier.frozen.feature_cache import FeatureCache, image_keys
from gda_lightning.classifier.frozen.head import fit_head
from gda_lightning.classifier.frozen.network import CPU_CHUNK, FrozenNetwork
from gda_lightning.data.images import ImageSet, to_float
from tests.tiny_models import save_tiny

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 12, 12, 3), np.uint8)
IMAGES, FLOATS = ImageSet(PIXELS, np.arange(100) % 3), to_float(torch.from_numpy(PIXELS))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_tiny("resnet10t", folder := tmp_path_factory.mktemp("frozen") / "model")
    return str(folder)


def counted(model, cache=None, **settings):
    """A network, and the sizes of the batches that its backbone gets."""
    torch.manual_seed(0)
    network, batches = FrozenNetwork(load_backbone(model, **settings), 3), []
    network.backbone.register_forward_hook(lambda _, __, output: batches.append(len(output)))
    if cache:
        network.attach_cache(cache)
    return network, batches


def test_it_learns_digits_and_answers_alike_when_rebuilt(model, digits, tmp_path):
    network = FrozenNetwork(load_backbone(model), 10)
    network.attach_cache(tmp_path)
    train, new = digits.train.subset(slice(300)), digits.train.subset(slice(300, 400))
    head = fit_head(network.features(train), train.labels, 10, blocks=network.backbone.blocks)
    network.set_head(head.centre, head.scale, head.weight, head.bias)
    entering = []
    network.head.register_forward_pre_hook(lambda _, inputs: entering.extend(inputs))
    classifier = Classifier(network, 10).train()
    classifier(to_float(torch.from_numpy(train.images)))
    assert entering[0].square().sum(1).mean() == pytest.approx(1, rel=1e-3)
    logits = classifier(images := to_float(torch.from_numpy(new.images)))
    assert (logits.argmax(1).numpy() == new.labels).mean() > 0.3  # Chance is 0.1.

    rebuilt = FrozenNetwork(rebuild_backbone(network.backbone.description), 10)
    rebuilt.load_state_dict(network.state_dict())
    torch.testing.assert_close(rebuilt(images), logits, atol=1e-3, rtol=0)


def test_each_image_is_computed_once_across_networks(model, tmp_path):
    plain, _ = counted(model)
    first, batches = counted(model, tmp_path)
    first(FLOATS[:10])
    torch.testing.assert_close(first.features(IMAGES), plain.features(IMAGES))
    assert sum(batches) == 100
    second, batches = counted(model, tmp_path)
    as_a_gpu_rounds = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) * (1 / 127.5) - 1
    with torch.autocast("cpu", torch.bfloat16):
        logits = second(as_a_gpu_rounds.flip(0).contiguous())
    torch.testing.assert_close(logits, plain(FLOATS).flip(0))
    assert second(FLOATS[:0]).shape == plain(FLOATS[:0]).shape == (0, 3)
    assert not batches


def test_floats_between_pixel_values_are_not_mistaken_for_them(model, tmp_path):
    network, _ = counted(model, tmp_path)
    network.fill_cache(IMAGES)
    assert torch.equal(network(FLOATS + 0.002), counted(model)[0](FLOATS + 0.002))


def test_other_weights_sides_precisions_and_shapes_have_their_own_features(model, tmp_path):
    save_tiny("resnet10t", other := tmp_path / "other", seed=1)
    for name, settings in [
        (model, {}),
        (str(other), {}),
        (model, {"side": 40}),
        (model, {"bfloat16": True}),
    ]:
        network, batches = counted(name, tmp_path / "cache", **settings)
        network(FLOATS[:2])
        assert batches == [2]
    assert image_keys(PIXELS[:1]) != image_keys(PIXELS[:1].reshape(1, 6, 24, 3))


def test_ranks_share_the_work(model, tmp_path):
    ranks, totals = [counted(model, tmp_path) for _ in range(3)], []
    for rank, (network, batches) in enumerate(ranks):
        network.fill_cache(IMAGES, rank, 3)
        totals.append(sum(batches))
    assert sum(totals) == 100
    assert max(totals) - min(totals) <= CPU_CHUNK
    ranks[0][0].features(IMAGES)
    assert sum(ranks[0][1]) == totals[0]


def test_an_interruption_loses_one_chunk_at_most(model, tmp_path):
    network, done = counted(model, tmp_path)

    def interrupt(*_):
        if sum(done) > 70:
            raise KeyboardInterrupt

    network.backbone.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        network.fill_cache(IMAGES)
    (network.cache.folder / ".0123abcd-draft.safetensors").write_bytes(b"cut short")
    again, batches = counted(model, tmp_path)
    again.fill_cache(IMAGES)
    assert sum(done) + sum(batches) <= 100 + CPU_CHUNK
    assert not list(tmp_path.rglob("*.damaged"))


@pytest.mark.parametrize("where", [0, 20, 0.5, -1, "cut", "gone"])
def test_damage_is_never_read_as_features(where, model, tmp_path):
    network, _ = counted(model, tmp_path)
    expected = network(FLOATS[:4])
    (file,) = network.cache.folder.iterdir()
    content = bytearray(file.read_bytes())
    if where == "gone":
        file.unlink()
    elif where == "cut":
        file.write_bytes(content[:-9])
    else:
        content[int(where * len(content)) if where == 0.5 else where] ^= 0x55
        file.write_bytes(content)
    torch.testing.assert_close(network(FLOATS[:4]), expected)
    torch.testing.assert_close(counted(model, tmp_path)[0](FLOATS[:4]), expected)


def test_writers_at_once_lose_and_mix_up_nothing(tmp_path):
    keys, rows = image_keys(PIXELS), PIXELS[:, 0, :, 0].astype(np.float32)

    def work(seed):
        cache = FeatureCache(tmp_path, 12)
        for chosen in np.random.default_rng(seed).permutation(100).reshape(10, 10):
            if lacking := cache.read([keys[row] for row in chosen])[1]:
                cache.write([keys[row] for row in chosen[lacking]], rows[chosen[lacking]])
        return cache.read(keys)

    with ThreadPoolExecutor(4) as pool:
        for found, lacking in pool.map(work, range(4)):
            assert not lacking
            np.testing.assert_array_equal(found, rows)


@pytest.mark.slow
def test_onnx_runtime_gives_the_same_logits(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    save_tiny("dinov2", tmp_path / "model")
    network = FrozenNetwork(load_backbone(str(tmp_path / "model"), side=24), 3)
    any_batch = [{0: torch.export.Dim("batch")}]
    torch.onnx.export(network, (FLOATS[:2],), "model.onnx", dynamic_shapes=any_batch, verbose=False)
    session = onnxruntime.InferenceSession("model.onnx")
    (logits,) = session.run(None, {"images": FLOATS[:11].contiguous().numpy()})
    np.testing.assert_allclose(logits, network(FLOATS[:11]).detach(), atol=1e-4)


@pytest.mark.skipif(not int8.is_available(), reason="needs an x86 CPU")
def test_products_in_8_bits_are_close_and_depend_on_no_other_token():
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(96, 40).requires_grad_(False), torch.randn(3, 7, 96)
    tokens[0] *= 1000
    exact = layer(tokens)
    with int8.Int8Products():
        rounded, alone = layer(tokens), layer(tokens[1:2].clone())
        layer(tokens)
        doubled = layer(tokens.mul_(2))
    errors = (rounded - exact).norm(dim=2) / exact.norm(dim=2)
    assert 0.003 < errors.min() < errors.max() < 0.02
    assert torch.equal(alone, rounded[1:2])
    torch.testing.assert_close(doubled[1:] - layer.bias, 2 * (rounded[1:] - layer.bias))


@pytest.mark.slow
@pytest.mark.skipif(not int8.is_available(), reason="needs an x86 CPU")
def test_only_samples_go_through_8_bits_and_each_image_passes_once(monkeypatch):
    passes, forward = Counter(), Backbone.forward

    def counting(self, images):
        passes[self.in_int8] += len(images)
        return forward(self, images)

    save_tiny("dinov2", Path("tiny"))
    monkeypatch.setattr(Backbone, "forward", counting)
    monkeypatch.setattr(Backbone, "gains_from_int8", True)
    gda_lightning.train("model.name=tiny", data="digits", model="frozen", generator="vary", mG=30)
    assert passes == {False: 100 + 300 + 597, True: 30 + 30}
