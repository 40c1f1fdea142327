"""`gda study` on a grid, from settings to the verdict."""

import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image

import gda_lightning
from gda_lightning.cli import main
from gda_lightning.commands.study import runners
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.inputs import Supply
from gda_lightning.commands.study.plan import StudyPlan
from gda_lightning.commands.study.trial import halves
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.hardware import Hardware
from gda_lightning.errors import InputError, RunError
from tests.engine.test_wandb import read_records, values
from tests.helpers import (
    QUICK,
    ROOT,
    as_arguments,
    load_dataset,
    random_images,
    read_csv,
    settings_for,
)

SMALL = {key: value for key, value in QUICK.items() if key not in ("generator", "mG")}
SMALL |= {"study.generators": "gaussian", "study.mG": 100, "study.seeds": 2, "study.workers": 1}
SMALL |= {"monitor.evaluations": 1, "monitor.samples": 50, "out": "study", "study.protocol": "grid"}


@pytest.fixture(autouse=True)
def _quick_gap_figures(monkeypatch):
    monkeypatch.setattr(
        "gda_lightning.commands.train.report.draw_gap",
        lambda _, path: Image.new("L", (1, 1)).save(path),
    )


def study(*overrides, **keys):
    return gda_lightning.study(**{**SMALL, **dict(x.split("=") for x in overrides), **keys})


def finished():
    return {file: file.stat().st_mtime_ns for file in Path("study").glob("*/*/results.json")}


@pytest.mark.parametrize(("shift", "verdict", "m_G"), [(0, "helps", 800), (1, "hurts", 0)])
@pytest.mark.slow
def test_further_real_images_are_recommended_and_mislabelled_ones_are_not(
    shift, verdict, m_G, digits
):
    used = load_dataset("digits", Path(), m_S=30).train.fingerprints()
    further = digits.train.subset(np.flatnonzero(~np.isin(digits.train.fingerprints(), used)))
    np.savez("pool.npz", image=further.images, label=(further.labels + shift) % 10)
    keys = ("study.generators=pool", "generator.source=pool.npz", "study.mG=800", "study.seeds=4")
    results = study(*keys, mS=30, steps=80, batch_size=32, augment="none")
    chosen = results["recommendation"]
    assert (results["verdict"], chosen["m_G"]) == (verdict, m_G)
    assert {trial["steps"] for trial in results["cells"]} == {80}
    tested = [[x["test_accuracy"] for x in results["cells"] if x["m_G"] == n] for n in (m_G, 0)]
    assert chosen["gain"] == pytest.approx(np.mean(tested[0]) - np.mean(tested[1]))
    assert (0 < chosen["gain_low"] < chosen["gain"] < chosen["gain_high"]) == (verdict == "helps")

    assert main([*shlex.split(chosen["command"])[1:], "out=again"]) == 0
    again = json.loads(Path("again/results.json").read_text())
    assert again["test"]["accuracy"] == tested[0][0]
    predictions = gda_lightning.load_classifier("study").predict(digits.test.images)
    assert np.mean([int(name) for name, _ in predictions] == digits.test.labels) == tested[0][0]


@pytest.mark.slow
def test_a_widened_study_runs_only_its_new_trials_and_keeps_the_earlier_report():
    first, before = study(cache="cache"), finished()
    report = Path("study/report.html").read_bytes()
    assert study(cache="cache") == first
    assert not Path("study/earlier").exists()

    wider = study(cache="cache", **{"study.mG": [0, 100, 200]})
    assert (len(before), len(wider["cells"]), len(read_csv("study/results.csv"))) == (4, 6, 6)
    assert finished().items() > before.items()
    assert Path("study/earlier/1/report.html").read_bytes() == report
    assert len(list(Path("cache").rglob("generator.safetensors"))) == 2
    assert len(list(Path("cache").rglob("pool.npz"))) == 2
    with pytest.raises(InputError, match="steps was 6, is 7"):
        study(steps=7)

    before = finished()
    assert main([*shlex.split(wider["command"])[1:], "out=study", "study.workers=1"]) == 0
    assert finished() == before


@pytest.mark.slow
def test_arms_differ_in_any_key_and_each_has_a_baseline_that_trains_alike():
    arms = "[{},{generator.rank:1,real_fraction:0.5},{optim:{lr:0.01},steps:8},{mG:0,mS:200}]"
    keys = {name: value for name, value in SMALL.items() if name != "study.seeds"}
    results = gda_lightning.study(f"study.arms={arms}", "study.seeds=1", **keys)
    ran = [
        yaml.safe_load(Path("study", x["run"], "config.yaml").read_text()) for x in results["cells"]
    ]
    assert [(x["mS"], x["generator"].get("rank"), x["optim"]["lr"], x["steps"]) for x in ran] == [
        (100, None, 0.1, 6),
        (100, 64, 0.1, 6),
        (100, 1, 0.1, 6),
        (100, None, 0.01, 8),
        (100, 64, 0.01, 8),
        (200, None, 0.1, 6),
    ]
    accuracy = [arm["validation_accuracy"] for arm in results["arms"]]
    gains = [
        None,
        accuracy[1] - accuracy[0],
        accuracy[2] - accuracy[0],
        None,
        accuracy[4] - accuracy[3],
    ]
    assert [arm["gain"] for arm in results["arms"]] == pytest.approx([*gains, None])
    assert results["arms_tried"] == 3
    assert "optim.lr=0.01" in Path("study/report.html").read_text()
    before = finished()
    assert main([*shlex.split(results["command"])[1:], "out=study", "study.workers=1"]) == 0
    assert finished() == before


@pytest.mark.parametrize("arm", [{"data.validation": 30}, {"data.path": Path("other.npz")}])
def test_an_arm_that_is_measured_on_other_images_is_refused(arm):
    for seed, name in enumerate(["set", "other"]):
        images = random_images(100, seed=seed)
        np.savez(name, image=images.images, label=images.labels)
    with pytest.raises(InputError, match="other validation or test images"):
        study("data.path=set.npz", data="files", **{"study.arms": [{}, arm]})


@pytest.mark.slow
def test_a_failed_trial_is_reported_and_tried_again(monkeypatch):
    run_trial = runners.run_trial

    def failing(settings):
        return "planted" if settings.mG and settings.seed == 1 else run_trial(settings)

    with monkeypatch.context() as patch:
        patch.setattr(runners, "run_trial", failing)
        with pytest.raises(RunError, match="1 trial"):
            study()
    partial, before = json.loads(Path("study/results.json").read_text()), finished()
    assert [(x["m_G"], x["seed"], x["error"]) for x in partial["failed"]] == [(100, 1, "planted")]
    assert len(partial["cells"]) == 3
    assert "planted" in Path("study/report.html").read_text()
    assert not study()["failed"]
    assert finished().items() > before.items()


@pytest.mark.slow
def test_a_worker_that_dies_costs_one_trial():
    Path("conf/generator").mkdir(parents=True)
    Path("conf/generator/fatal.yaml").write_text("_target_: fatal.Fatal")
    Path("fatal.py").write_text(
        "import os\nfrom gda_lightning.generators import Generator\n"
        "class Fatal(Generator):\n    def fit(self, real, session):\n        os._exit(9)\n"
    )
    keys = {"study.generators": ["fatal", "gaussian"], "study.seeds": 1, "study.workers": 2}
    with pytest.raises(RunError, match="1 trial"):
        study(**keys, config_dir="conf")
    results = json.loads(Path("study/results.json").read_text())
    assert [trial["generator"] for trial in results["cells"]] == ["none", "gaussian"]
    assert "status 9" in results["failed"][0]["error"]


@pytest.mark.slow
def test_a_dry_run_lists_the_trials_and_trains_none(capsys):
    keys = {"study.mG": None, "study.generators": ["gaussian", "edm"], "study.dry_run": True}
    results = study(**keys, steps=100, cache="cache")
    assert {trial["m_G"] for trial in results["cells"]} == {0, 300, 1600}
    assert len(results["cells"]) == 10
    assert results["estimated_seconds"] > 10
    assert results["estimated_bytes"] > 4 * 3200 * 64
    assert "Estimate" in capsys.readouterr().out
    assert not Path("study").exists()
    assert not list(Path("cache").rglob("*.safetensors"))


@pytest.mark.slow
def test_a_grid_trains_only_its_list_and_hands_over_its_first_trial():
    results = study()
    assert sorted(x.parent.as_posix() for x in finished()) == sorted(
        f"study/{trial['run']}" for trial in results["cells"]
    )
    assert (results["cost"]["steps"], results["cost"]["full_grid_steps"]) == (24, 24)
    first = next(x for x in results["cells"] if x["m_G"] == results["recommendation"]["m_G"])
    assert results["recommendation"]["run"] == results["deployed"]["run"] == first["run"]
    assert results["deployed"]["score"] == first["test_accuracy"]
    assert results["more_labels"] is None


@pytest.mark.slow
def test_a_generator_that_saw_the_validation_images_moves_validation_to_half_the_test_set(
    sample, digits
):
    seen = digits.validation
    np.savez("seen.npz", image=seen.images, label=seen.labels)
    sample("data.path=seen.npz", data="files", mS=100, out="leaky")
    results = study("study.generators=pool", "generator.source=leaky/samples.npz", "study.seeds=1")
    assert (results["test_halved"], results["images"]) == (True, {"validation": 299, "test": 298})
    assert sorted(np.concatenate(halves(digits.test.labels))) == list(range(597))
    for trial in results["cells"]:
        whole = json.loads(Path("study", trial["run"], "results.json").read_text())["test"]
        right = 299 * trial["validation_accuracy"] + 298 * trial["test_accuracy"]
        assert right == pytest.approx(597 * whole["accuracy"])


@pytest.mark.slow
def test_test_labels_steer_nothing(digits):
    def chosen(name, test_labels):
        parts = {"train": digits.train, "val": digits.validation, "test": digits.test}
        arrays = {f"{split}_images": part.images for split, part in parts.items()}
        arrays |= {f"{split}_labels": part.labels for split, part in parts.items()}
        np.savez(name, **{**arrays, "test_labels": test_labels})
        results = study(f"data.path={name}.npz", data="files", mS=50, out=name)
        return results["verdict"], [(x["gain_low"], x["gain_high"]) for x in results["arms"]]

    assert chosen("true", digits.test.labels) == chosen("false", digits.test.labels[::-1])


@pytest.mark.slow
def test_every_trial_of_table_2_composes():
    settings = StudySettings.read({"experiment": "table2", "out": "table2"})
    plan = StudyPlan(SimpleNamespace(settings=settings, supply=lambda _: Supply()), 50_000)
    arms = dict.fromkeys([*plan.arms, *(arm.baseline for arm in plan.arms)])
    trials = [
        trial
        for arm in sorted(arms, key=lambda arm: arm.m_G)
        for trial in plan.trials_of(arm, plan.repeats)
    ]
    published = read_csv(ROOT / "gda_lightning" / "configs" / "experiment" / "table2.csv")
    assert {trial.arm[:4] for trial in trials} == {
        (x["generator"] if int(x["m_G"]) else "none", int(x["m_G"]), x["model"], x["augment"])
        for x in published
    }
    assert len(trials) == 96
    assert {(trial.settings.epochs, trial.settings.batch_size) for trial in trials} == {(100, 512)}
    sources = {
        trial.arm.generator: getattr(trial.settings.generator, "source", None) for trial in trials
    }
    assert list(sources.values()) == [None, "train", "released", "released_pool"]


@pytest.mark.slow
def test_a_small_table_2_gives_no_verdict_and_sets_the_published_figures_apart():
    images = random_images(100)
    np.savez("set.npz", image=images.images, label=images.labels)
    keys = ("experiment=table2", "data.path=set.npz", "study.generators=cdcgan", "study.seeds=1")
    keys += ("model=resnet18", "augment=none", "generator.steps=2", "generator.width=4")
    results = study(*keys, data="files", steps=None, epochs=1)
    assert results["verdict"] is results["recommendation"] is None
    assert [trial["steps"] for trial in results["cells"]] == [4, 11]
    page = Path("study/report.html").read_text()
    assert f"{100 * results['cells'][0]['test_accuracy']:.2f}\n(85.76)" in page
    assert "equal epochs" in page


def test_generator_keys_go_to_the_generators_that_have_them():
    given = {"study.generators": ["gaussian", "edm", "cdcgan"], "data": "digits"}
    given |= {"generator.steps": 5, "generator.edm.steps": 7, "generator.rank": 2}
    assert settings_for("study", given)["generators"] == {
        "gaussian": {"generator.rank": 2},
        "edm": {"generator.steps": 7},
        "cdcgan": {"generator.steps": 5},
    }


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("study.seed=3", "'study.seeds'"),
        ("study.seeds=0", "study.seeds=1"),
        ("study.generators=[gausian]", "'gaussian'"),
        ("study.generators=[pool]", "generator.source"),
        ("study.generators=[pool] generator.source=pool.npz", "holds 5"),
        ("study.mG=[0]", "above 0"),
        ("study.mG=[1e15]", "GB free"),
        ("study.mG=[-1]", "study.mG"),
        ("study.models=[resnet19]", "'resnet18'"),
        ("generator.rnak=3", "'generator.rank'"),
        ("experiment=table3", "'table2'"),
        ("study.arms=[{optim.lrr:1}]", "'optim.lr'"),
        ("study.arms=[{optim.lr:-1}]", "above 0"),
        ("study.arms=[{seed:1}]", "cannot differ"),
        ("study.arms=[fast]", "sets of keys"),
        ("study.arms=[{mG:0}]", "above 0"),
        ("mS=5000", "mS=900"),
    ],
)
def test_bad_input_stops_before_any_trial(line, told, capsys):
    pool = random_images(5)
    np.savez("pool.npz", image=pool.images, label=pool.labels)
    assert main(["study", *as_arguments(SMALL), *line.split()]) == 2
    assert told in capsys.readouterr().err
    assert not Path("study").exists()


@pytest.mark.slow
def test_each_trial_is_a_wandb_run_in_the_studys_group():
    results = study("study.seeds=1", logger="wandb")
    configs = [yaml.safe_load(x.read_text()) for x in Path("study").glob("cells/*/config.yaml")]
    assert [config["wandb"]["group"] for config in configs] == ["study"] * 2
    logs = list(Path("study/cells").rglob("*.wandb"))
    assert len(logs) == 2
    assert all(log.parts[2].encode() in log.read_bytes() for log in logs)

    study("study.seeds=1", logger="wandb")  # A finished study logs nothing more.
    (log,) = Path("study/wandb").rglob("*.wandb")
    records = list(read_records(log))
    run = next(x.run for x in records if x.HasField("run"))
    assert (run.run_group, run.job_type) == ("study", "study")
    summary = values(item for x in records for item in x.summary.update)
    assert (summary["verdict"], summary["cost/steps"]) == (results["verdict"], 12)
    table = json.loads(next(log.parent.rglob("cells_*.table.json")).read_text())
    assert [dict(zip(table["columns"], row, strict=True)) for row in table["data"]] == results[
        "cells"
    ]
    pictures = {file.name.partition("_")[0] for file in log.parent.rglob("*.png")}
    assert pictures == {file.stem for file in Path("study").glob("*.png")} != set()


@pytest.mark.slow
def test_trials_run_as_submitit_jobs():
    results = study("study.launcher=submitit_local", "study.seeds=1", "study.workers=2")
    assert len(results["cells"]) == len(list(Path("study/jobs").glob("*result.pkl"))) == 2


def test_workers_get_gpus_of_their_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    trainer = TrainerSettings(devices=2, hardware=Hardware(gpus=4))
    found = [
        runners.worker_environment(trainer, slot, 2)["CUDA_VISIBLE_DEVICES"] for slot in (0, 1)
    ]
    assert found == ["4,5", "6,7"]
