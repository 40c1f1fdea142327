"""Each form in which users bring images gives what its clean equivalent gives."""

import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gda_lightning.cli import main
from gda_lightning.data import decoding
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.reading import read_images, read_like
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.errors import InputError
from gda_lightning.store import limits
from tests.helpers import QUICK, as_arguments, load_dataset, random_images, settings_for, tiny

CACHE = Path("cache")
CLASSES = ["cat", "é dog"]
PIXELS, LABELS = random_images(6, (6, 8, 3)).images, np.arange(6) // 3
NAMES = [f"set/{CLASSES[label]}/{number}.png" for number, label in enumerate(LABELS)]


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def read(path, **options):
    return read_images(Path(path), CACHE, ReadOptions(**options))


def assert_clean(parts, pixels=PIXELS, classes=CLASSES):
    assert parts.classes == classes
    assert np.array_equal(parts.train.images, pixels)
    assert np.array_equal(parts.train.labels, LABELS)


@pytest.fixture
def folder():
    for name, image in zip(NAMES, PIXELS, strict=True):
        save(name, image)


def sideways(image):
    exif = Image.Exif()
    exif[274] = 6
    return image.rotate(90, expand=True), {"exif": exif}


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        ("PNG", lambda image: (image.convert("RGBA"), {})),
        ("png", lambda image: (image.quantize(256), {})),
        ("png", sideways),
        ("Bmp", lambda image: (image, {})),
        ("tiff", lambda image: (image.convert("CMYK"), {})),
        ("webp", lambda image: (image, {"lossless": True})),
    ],
    ids=["alpha", "palette", "exif", "bmp", "cmyk", "webp"],
)
def test_formats_and_modes(suffix, change):
    for name, image in zip(NAMES, PIXELS, strict=True):
        picture, options = change(Image.fromarray(image))
        save(name.replace("png", suffix), picture, **options)
    for junk in ("cat/Thumbs.db", "cat/.DS_Store", "__MACOSX/1.png", "cat/@eaDir/1.png"):
        Path("set", junk).parent.mkdir(exist_ok=True)
        Path("set", junk).write_text("junk")
    assert_clean(read("set"))


def test_grey_is_grey_however_it_is_stored():
    for number, mode in enumerate(["L", "LA", "P", "RGB", "RGBA", "L"]):
        save(NAMES[number], Image.fromarray(PIXELS[number, ..., 0]).convert(mode))
    assert_clean(read("set"), PIXELS[..., :1])


def test_jpeg_and_transparency():
    save("set/a/1.JPEG", Image.new("CMYK", (8, 8), (255, 0, 0, 0)))
    save("set/b/1.png", Image.new("RGBA", (8, 8), (9, 9, 9, 0)))
    assert read("set").train.images[:, 0, 0].tolist() == [[0, 255, 255], [255, 255, 255]]


def test_split_folders_in_any_case_with_numbered_classes():
    for split in ("Train", "VALID", "test"):
        for name in (2, 10):
            save(f"set/{split}/{name}/1.png", PIXELS[0])
    parts = read("set")
    assert parts.classes == ["2", "10"]
    assert len(parts.train) == len(parts.validation) == len(parts.test) == 2


def test_a_thousand_imbalanced_classes_all_stay_in_training():
    labels = np.concatenate([np.arange(1000), np.zeros(1000, int)])
    np.savez("many.npz", x=random_images(2000).images, y=labels)
    assert set(load_dataset("files", CACHE, Path("many.npz")).train.labels) == set(range(1000))


def test_mixed_sizes_get_a_usual_one():
    for number, size in enumerate([(300, 200), (90, 120), (40, 40)]):
        save(f"set/{number}/1.png", Image.new("RGB", size, (number, 50, 9)))
    found = read("set").train
    assert found.shape[0] == found.shape[1] in (32, 64)
    assert found.images[:, 3, 3, 0].tolist() == [0, 1, 2]


def test_files_are_decoded_once_and_again_when_one_changes(folder, monkeypatch):
    read("set")
    with monkeypatch.context() as patch:
        for step in ("read_header", "prepare_file"):
            patch.setattr(decoding, step, lambda *_, **__: pytest.fail("it was decoded again"))
        assert_clean(read("set"))
    save(NAMES[0], PIXELS[1])
    assert_clean(read("set"), PIXELS[[1, 1, 2, 3, 4, 5]])


def test_skipping_unreadable_files_is_a_choice(folder):
    Path("set/cat/0 cut.png").write_bytes(Path(NAMES[0]).read_bytes()[:60])
    with pytest.raises(InputError, match=r"data\.skip_unreadable=true"):
        read("set")
    assert_clean(read("set", skip_unreadable=True))


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("path,label\n", "{0},{1}\n", "utf-8"),
        ("File Name;CLASS\r\n", "{2};{1}\r\n", "utf-8-sig"),
        ("label\timage_path\n\n", "{1}\t{0}\n\t\n", "utf-16"),
        ("My images, 2026\n\nid,Labels,file,\n", '7, "{1}", {0} ,\n', "cp1252"),
        ("sep=|\npath|label|split\r", "{0}|{1}|Train\r", "utf-8"),
        ("", "{0},{1}\n", "utf-8"),
    ],
)
def test_tables_as_spreadsheets_save_them(head, row, encoding, folder):
    rows = [
        row.format(x, CLASSES[y], x.replace("/", "\\")) for x, y in zip(NAMES, LABELS, strict=True)
    ]
    Path("list.CSV").write_bytes((head + "".join(rows[::-1])).encode(encoding))
    assert_clean(read("list.CSV"))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("a,b\n1,2", "'path' and 'label'"),
        ("path,class,category\nx.png,a,b", "both 'class' and 'category'"),
        ("path,label\nx.png,", "line 2 has no label"),
        ("path,label\nx.png,a,b", "line 2 has more cells"),
        ("path,label\nx.png,Cat\ny.png,cat", "line 3: is 'cat' the class 'Cat'"),
        ("path,label\nx.png,a\nx.png,b", "both 'a' and 'b'"),
        ("path,label,split\nx.png,a,dev", "'dev'"),
        ("path,label\nx.png,a\ny.png,b", "2 file"),
    ],
)
def test_an_ambiguous_table_is_told_why(text, told):
    Path("list.csv").write_text(text)
    with pytest.raises(InputError, match=told):
        read("list.csv")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": PIXELS.transpose(0, 3, 1, 2), "y_train": LABELS[:, None]},
        {"X": PIXELS / 255, "y": LABELS.astype(float)},
        {"images": np.float32(PIXELS / 127.5 - 1), "labels": np.eye(2)[LABELS]},
        {"data": np.asfortranarray(PIXELS.astype(float)), "targets": LABELS.astype("S")},
        {"train_images": PIXELS.astype(np.uint16) * 257, "train_labels": LABELS.astype(str)},
        {"image": PIXELS.astype(int), "label": LABELS.astype(bool)},
    ],
    ids=lambda arrays: next(iter(arrays)),
)
def test_npz_keys_layouts_and_types(arrays, write):
    write("set.npz", **arrays)
    assert_clean(read("set.npz"), classes=["0", "1"])


@pytest.mark.parametrize(
    ("arrays", "told"),
    [
        ({"x": PIXELS * np.nan}, "nan"),
        ({"x": PIXELS[:, :3]}, "which axis"),
        ({"x": PIXELS.reshape(6, -1)}, "channels"),
        ({"y": LABELS[:5]}, "one label for each"),
        ({"y": LABELS / 2}, "whole numbers"),
        ({"y": np.ones((6, 2))}, "several labels"),
        ({"x_test": PIXELS}, "test split"),
        ({"images": PIXELS}, "both"),
    ],
)
def test_an_ambiguous_npz_is_told_why(arrays, told):
    np.savez("set.npz", **{"x": PIXELS, "y": LABELS, **arrays})
    with pytest.raises(InputError, match=told):
        read("set.npz")


def test_standardised_pixels_get_their_own_range():
    np.savez("set.npz", x=(PIXELS - 128.0) / 50, y=LABELS)
    assert_clean(read("set.npz"), classes=["0", "1"])


def test_a_folder_is_a_pool_matched_by_class_name_and_resized():
    for name, shade in (("dog", 200), ("ant", 50)):
        save(f"made/{name}/1.png", Image.new("RGB", (40, 30), (shade,) * 3))
    like = Preparation((8, 8, 3))
    pool = read_like(Path("made"), CACHE, ReadOptions(), like, ["dog", "cat", "ant"])[0]
    assert (pool.labels.tolist(), pool.images[:, 0, 0, 2].tolist()) == ([2, 0], [50, 200])
    with pytest.raises(InputError, match=r"'ant', which the data lacks. Did you mean 'ants'"):
        read_like(Path("made"), CACHE, ReadOptions(), like, ["dog", "ants"])


def test_awkward_paths_work_as_typed_and_shared_images_are_left_out(capsys):
    root = "my é [set], a=b ${x}"
    for number, image in enumerate(random_images(40).images[..., 0]):
        for split in ("train", "test")[: 1 + (number < 4)]:
            save(f"{root}/{split}/{number % 2}/{number}.png", image)
    keys = {"data": "files", "generator": "pool", "mG": 40, "out": f"{root} out"}
    keys |= {"data.path": root, "generator.source": f"{root}/train"}
    assert main(["train", *as_arguments(QUICK | keys)]) == 0
    printed = capsys.readouterr()
    assert "at 8x8x1" in printed.out
    assert "4 left out (training images in a group with held-out ones)" in printed.err
    assert "copies and variations of validation or test images" in printed.out
    assert Path(f"{root} out/results.json").exists()


def test_the_preset_scales_to_the_images():
    def settings(count, side, **given):
        np.savez("set.npz", x=np.zeros((count, 8, 8), np.uint8), y=np.arange(count) % 2)
        keys = {"data.path": "set.npz", "data.size": side, "trainer.accelerator": "cpu"}
        return settings_for("train", keys | given)

    few, many, large = settings(100, 8), settings(10_000, 8), settings(100, 128)
    assert few["steps"] < many["steps"]
    assert few["mG"] < many["mG"]
    assert (few["generator"]["network"], large["generator"]["network"]) == ("mlp", "unet")
    assert large["generator"]["steps"] < settings(100, 32)["generator"]["steps"]
    assert settings(100, 8, epochs=2, mG=7).items() >= {"steps": None, "mG": 7}.items()


@pytest.mark.parametrize("name", ["cdcgan", "stylegan2_ada", "edm"])
@pytest.mark.slow
def test_the_job_runs_at_128_pixels(name, train):
    np.savez("set.npz", x=random_images(12, (8, 8, 3)).images, y=np.arange(12) % 2)
    keys = {**tiny(name), "generator.steps": 1, "generator.batch_size": 2, "data.size": 128}
    if name == "edm":
        keys |= {
            "generator.width": 4,
            "generator.multipliers": [1] * 4,
            "generator.sampling.steps": 1,
        }
    results = train("data.path=set.npz", data="files", **keys, mG=4, steps=1, batch_size=2)
    (pool,) = Path(results["provenance"]["generator_file"]).parent.glob("pool-*/pool.npz")
    assert np.load(pool)["image"].shape[1:] == (128, 128, 3)


def huge_image():
    save("set/a/1.png", PIXELS[0])
    content = bytearray(Path("set/a/1.png").read_bytes())
    content[16:24] = struct.pack(">II", 10_000, 10_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("set/a/1.png").write_bytes(content)
    return "data.path=set", "pixels"


def too_many_classes():
    count = limits.MAX_CLASSES + 1
    np.savez("set.npz", x=np.zeros((count, 4, 4), np.uint8), y=np.arange(count))
    return "data.path=set.npz", "classes"


def expanding_archive():
    with zipfile.ZipFile("set.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            archive.writestr(name, b"0", zipfile.ZIP_DEFLATED)
            archive.getinfo(name).file_size = 2**31 - 1
    return "data.path=set.npz", "expands"


@pytest.mark.parametrize(
    "make",
    [
        huge_image,
        too_many_classes,
        expanding_archive,
        pytest.param(lambda: ("data=digits data.size=5000", "limit"), id="size"),
        pytest.param(lambda: ("data=digits mG=1e14", "GB free"), id="mG"),
    ],
)
def test_past_a_limit_it_refuses_without_a_memory_spike(make, capsys):
    line, told = make()
    tracemalloc.start()
    try:
        assert main(["train", *line.split(), "out=run"]) == 2
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert told in capsys.readouterr().err
    assert not Path("run").exists()
