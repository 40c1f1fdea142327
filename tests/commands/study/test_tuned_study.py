"""The default study, from a user's images to the classifier that it hands over."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.metrics import balanced_accuracy_score

import gda_lightning
from gda_lightning.classifier.learner import Cost
from gda_lightning.cli import main
from gda_lightning.commands.study import costs, runners
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.design import choose_design
from gda_lightning.commands.study.inputs import StudyInputs
from gda_lightning.commands.table import COMMANDS
from gda_lightning.errors import InputError
from tests.helpers import as_arguments
from tests.tiny_models import save_tiny

TINY = {"data.path": "set.npz", "data.group": "writer", "generator": "gaussian", "mG": 30}
TINY |= {"study.seeds": 1, "study.workers": 1, "trainer.accelerator": "cpu", "out": "study"}
SCRATCH = TINY | {"model.width": 2, "steps": 8, "batch_size": 16, "augment": "none", "brief": True}
FIXED = SCRATCH | {"optim.lr": 0.1, "optim.weight_decay": 0.01, "study.folds": 2}
OPEN_MODEL = {name: value for name, value in SCRATCH.items() if name != "model.width"}
OPEN_MODEL |= {"model.resnet18.width": 2, "model.name": "nobody/absent", "optim.lr": 0.1}
OPEN_MODEL |= {"cache": "cache"}


def save_set(digits, shift=0):
    """Uneven classes, by 20 writers."""
    labels = digits.train.labels
    rows = np.concatenate([np.flatnonzero(labels == x)[:n] for x, n in enumerate((60, 30, 20))])
    arrays = {"image": digits.train.images[rows], "label": (labels[rows] + shift) % 3}
    np.savez("set.npz", **arrays, writer=np.arange(len(rows)) % 20)


@pytest.fixture(autouse=True)
def _set(digits, _own_folders):
    save_set(digits)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, digits):
    """No model is given, and no pretrained weights can be had."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("tuned"))
        save_set(digits)
        return folder, gda_lightning.study(**OPEN_MODEL)


def predictions(folder, row):
    return dict(np.load(folder / "study" / row["run"] / "answers.npz"))


@pytest.mark.slow
def test_without_pretrained_weights_it_says_so_and_goes_on(tuned):
    _, results = tuned
    unusable = {x["what"] for x in results["left_out"] if x["cause"] == "unusable"}
    assert unusable == {"model=frozen", "model=timm"}
    assert results["deployed"]["model"] == "resnet18"


@pytest.mark.slow
def test_the_open_key_is_tuned_and_the_given_ones_are_kept(tuned):
    _, results = tuned
    best, tried = results["baseline"]["best"], results["baseline"]["tried"]
    assert {(x["lr"], x["augment"], x["steps"]) for x in tried} == {(0.1, "none", 8)}
    decays = sorted(x["weight_decay"] for x in tried)
    assert len(decays) >= 3
    assert decays[0] < best["weight_decay"] < decays[-1] or best["weight_decay"] == 0.5
    assert best["score"] == max(x["score"] for x in tried)


@pytest.mark.slow
def test_the_score_is_out_of_fold_with_groups_whole_and_a_generator_for_each_fold(tuned):
    folder, results = tuned
    (arm,), trials = (
        (x for x in results["arms"] if x["m_G"]),
        [x for x in results["cells"] if x["m_G"]],
    )
    folds = [predictions(folder, trial) for trial in trials]
    labels, given, files = (
        np.concatenate([x[f"validation_{name}"] for x in folds])
        for name in ("labels", "answers", "files")
    )
    assert arm["validation_balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, given)
    )
    assert len({*files, *folds[0]["test_files"]}) == len(files) + results["images"]["test"] == 110
    writers = [set(x["validation_groups"]) for x in folds] + [set(folds[0]["test_groups"])]
    assert sum(map(len, writers)) == 20
    assert results["validation"]["groups"] == 20 - len(writers[-1])
    for trial in trials:
        run = json.loads((folder / "study" / trial["run"] / "results.json").read_text())
        assert run["provenance"]["seen"] == {"train": run["m_S"], "validation": 0, "test": 0}
        assert run["gap_limit"]["label"] == "estimate"


@pytest.mark.slow
def test_the_winner_is_refitted_on_all_but_the_test_images_and_its_command_repeats_it(tuned):
    folder, results = tuned
    deployed, stored = results["deployed"], predictions(folder, results["recommendation"])
    assert deployed["images"] == 110 - deployed["test"]["n"]
    own = balanced_accuracy_score(stored["test_labels"], stored["test_answers"])
    assert deployed["score_low"] < own == pytest.approx(deployed["score"])
    assert main([*shlex.split(results["recommendation"]["command"])[1:], "out=again"]) == 0
    images = np.load("set.npz")["image"]
    ours, again = (gda_lightning.load_classifier(x) for x in (folder / "study", "again"))
    np.testing.assert_array_equal(ours.probabilities(images), again.probabilities(images))
    assert ours.temperature not in (None, 1)


@pytest.mark.slow
def test_the_leading_arm_is_measured_on_the_test_images_whatever_the_verdict(tuned):
    folder, results = tuned
    decay, scores = results["baseline"]["best"]["weight_decay"], {True: [], False: []}
    for trial in results["cells"]:
        config = yaml.safe_load((folder / "study" / trial["run"] / "config.yaml").read_text())
        if config["optim"]["weight_decay"] == decay:
            stored = predictions(folder, trial)
            own = balanced_accuracy_score(stored["test_labels"], stored["test_answers"])
            scores[trial["m_G"] > 0].append(own)
    found = results["test_gain"]
    assert len(scores[True]) == len(scores[False]) == 3
    assert found["gain"] == pytest.approx(np.mean(scores[True]) - np.mean(scores[False]))
    assert found["gain_low"] < found["gain"] < found["gain_high"]


@pytest.mark.slow
def test_its_own_command_finds_it_finished(tuned, monkeypatch):
    folder, results = tuned
    monkeypatch.chdir(folder)
    monkeypatch.setattr(runners, "run_trial", None)
    assert main([*shlex.split(results["command"])[1:], "out=study", "study.workers=1"]) == 0
    assert not Path("study/earlier").exists()


@pytest.mark.slow
def test_a_frozen_model_is_tuned_by_its_penalty_and_stored_once():
    save_tiny("dinov2", Path("backbone"))
    keys = TINY | {"model": "frozen", "model.name": "backbone", "model.size": 72, "study.folds": 2}
    results = gda_lightning.study(**keys)
    assert len({x["penalty"] for x in results["baseline"]["tried"]}) >= 3
    stored = [x.parent for x in Path("study").rglob("model.safetensors")]
    assert stored == [Path("study", results["deployed"]["run"])]


@pytest.mark.slow
def test_a_resumed_study_keeps_its_plan_on_a_slower_machine(monkeypatch):
    run_trial, keys = runners.run_trial, FIXED | {"study.minutes": 30}

    def stopping(settings):
        if settings.mG:
            raise KeyboardInterrupt
        return run_trial(settings)

    with monkeypatch.context() as patch:
        patch.setattr(runners, "run_trial", stopping)
        with pytest.raises(KeyboardInterrupt):
            gda_lightning.study(**keys | {"mG": [30, 60]})
    planned = json.loads(Path("study/plan.json").read_text())["decisions"]
    monkeypatch.setattr(costs.CostModel, "wall_seconds", lambda *_: 1e6)
    results = gda_lightning.study(**keys | {"mG": [30, 60]})
    assert [arm["m_G"] for arm in results["arms"]] == [0, 30, 60]
    assert json.loads(Path("study/plan.json").read_text())["decisions"].items() > planned.items()
    assert results["more_labels"] is None
    assert any("data.share" in entry["what"] for entry in results["left_out"])


@pytest.mark.slow
def test_a_dry_run_fits_its_time_and_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(costs, "time_classifier", lambda *_: Cost(0, per_step=1.0))
    keys = {name: x for name, x in SCRATCH.items() if name != "study.seeds"}
    short, long = (
        gda_lightning.study(**keys | {"study.dry_run": True, "study.minutes": x}) for x in (5, 60)
    )
    assert 0.5 * 300 < short["estimated_seconds"] <= 300 < long["estimated_seconds"]
    assert short["estimated_seconds"] == pytest.approx(
        len(short["cells"]) * (8 + costs.SECONDS_PER_TRIAL), rel=0.05
    )
    assert short["left_out"]
    assert not long["left_out"]
    assert not Path("study").exists()


@pytest.mark.parametrize(
    ("given", "slowness", "stride_width_steps"),
    [
        ({}, 0.1, (1, 16, 600)),
        ({}, 0.4, (2, 16, 600)),
        ({}, 1.6, (2, 8, 600)),
        ({"model.width": 16}, 1.6, (2, 16, 150)),
        ({"model.stride": 1}, 0.4, (1, 8, 600)),
        ({"data.size": 16}, 0.4, (1, 8, 600)),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_slow_machine_takes_a_lighter_network_before_fewer_steps(
    monkeypatch, given, slowness, stride_width_steps
):
    def by_size(settings, *_):
        return Cost(0, per_step=slowness * (settings.model.width / 16 / settings.model.stride) ** 2)

    monkeypatch.setattr(costs, "time_classifier", by_size)
    keys = {"data.path": "set.npz", "data.size": 32, "model": "resnet18", "study.workers": 3}
    first = gda_lightning.study(**keys | given | {"study.dry_run": True})["cells"][0]
    own = {"model.stride": 1, "model.width": 16} | first["overrides"]
    assert (own["model.stride"], own["model.width"], first["steps"]) == stride_width_steps


@pytest.mark.slow
def test_a_size_that_the_study_chooses_is_one_that_its_steps_can_show():
    keys = {name: x for name, x in FIXED.items() if name != "mG"}
    keys |= {"steps": 40, "optim.lr": 0.01, "study.verdict": False, "study.folds": 1}
    results = gda_lightning.study(**keys)
    assert max(x["m_G"] for x in results["arms"]) == 40 * 16 // 2
    assert not [x for x in results["warnings"] if "unseen" in x]


@pytest.mark.parametrize("protocol", ["tuned", "grid"])
@pytest.mark.slow
def test_images_edited_during_a_study_stop_it_even_if_they_are_put_back(
    protocol, digits, monkeypatch
):
    run_trial = runners.run_trial
    keys = FIXED | {"study.protocol": protocol, "study.folds": 1, "study.minutes": None}

    def editing(settings):
        save_set(digits, shift=not settings.mG)
        failure = run_trial(settings)
        save_set(digits)
        return failure

    with monkeypatch.context() as patch:
        patch.setattr(runners, "run_trial", editing)
        with pytest.raises(InputError, match="changed while"):
            gda_lightning.study(**keys)
    (tainted,) = Path("study/changed_images/1").iterdir()
    assert not Path("study/results.json").exists()
    # As the last release would have left it.
    shutil.copytree(tainted, Path("study/cells", tainted.name))
    with pytest.raises(InputError, match=tainted.name):
        gda_lightning.study(**keys)


@pytest.mark.parametrize(
    ("keys", "models", "augments"),
    [
        ({}, ("frozen", "resnet18", "timm"), ("standard", "strong", "none")),
        ({"model.width": 4, "augment.zoom": False}, ("resnet18",), ("strong",)),
        ({"model.size": 64}, ("frozen", "timm"), ("standard", "strong", "none")),
        ({"model": "resnet34", "augment": "none"}, ("resnet34",), ("none",)),
        ({"study.protocol": "grid"}, ("resnet18",), ("standard",)),
    ],
)
def test_given_keys_say_which_models_and_augmentations_are_meant(keys, models, augments):
    study = StudySettings.read({"data.path": "set.npz"} | keys).study
    assert (study.models, study.augments) == (models, augments)


@pytest.mark.parametrize("protocol", ["tuned", "grid"])
def test_withholding_the_verdict_changes_no_generators_seeds_or_time_limit(protocol):
    keys = {"data.path": "set.npz", "study.protocol": protocol}
    judged, tabulated = (StudySettings.read(keys | {"study.verdict": x}) for x in (True, False))
    assert replace(tabulated.study, verdict=True) == judged.study
    expected = {
        "tuned": (("paste", "vary", "gaussian"), "auto", 20),
        "grid": (("gaussian", "edm"), 5, None),
    }
    on_cpu = StudySettings.read(keys | {"study.verdict": False, "trainer.accelerator": "cpu"})
    found = on_cpu.study.generators, on_cpu.study.seeds, on_cpu.planned_minutes
    assert found == expected[protocol]


@pytest.mark.slow
def test_without_a_verdict_the_same_trials_are_compared_and_none_is_refitted(tuned, monkeypatch):
    folder, results = tuned
    shutil.copytree(
        folder / "study", "study", ignore=shutil.ignore_patterns("final", "fewer_labels")
    )
    monkeypatch.setattr(runners, "run_trial", None)
    tabulated = gda_lightning.study(
        **OPEN_MODEL | {"data.path": folder / "set.npz", "study.verdict": False}
    )
    assert (tabulated["cells"], tabulated["arms"]) == (results["cells"], results["arms"])
    withheld = ("verdict", "recommendation", "deployed", "more_labels")
    assert [tabulated[name] for name in withheld] == [None] * 4
    assert "only tabulates" in Path("study/report.html").read_text()


@pytest.mark.parametrize(
    ("keys", "further"), [({}, ()), ({"generator.rank": 3}, ()), ({"generator.steps": 5}, ("edm",))]
)
def test_a_key_of_edm_brings_it_in(keys, further):
    study = StudySettings.read({"data": "digits"} | keys).study
    assert study.generators == ("vary", "gaussian", *further)


@pytest.mark.slow
def test_folds_give_way_to_a_large_validation_split_or_a_pool_that_saw_the_images(sample):
    def design(keys):
        settings = COMMANDS["study"].read({"generator": "gaussian"} | keys)
        found = choose_design(StudyInputs(settings), settings.starting_arms())
        return found.folds, len(found.validation)

    assert design({"data": "digits"}) == (1, 300)
    assert design({"data": "digits", "mS": 600}) == (3, 600)
    assert design({"data": "digits", "mS": None}) == (3, 1200)
    sample(mS=None, out="pool")
    pool = {
        "data": "digits",
        "mS": None,
        "generator": "pool",
        "generator.source": "pool/samples.npz",
    }
    assert design(pool) == (1, 300)
    with pytest.raises(InputError, match="has seen"):
        design(pool | {"study.folds": 3})


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("study.minutes=0", "study.minutes"),
        ("study.folds=50", "groups"),
        ("data.folds=3", "study.folds"),
        ("study.protocol=grid study.minutes=5", "study.protocol=tuned"),
        ("study.models=[auto,frozen]", "not both"),
    ],
)
def test_bad_input_stops_before_any_trial(line, told, capsys):
    assert main(["study", *as_arguments(SCRATCH), *line.split()]) == 2
    assert told in capsys.readouterr().err
    assert not Path("study").exists()
