"""Opens what earlier releases stored. No other module knows what they did differently.

Nothing on disk is rewritten: a stored file is turned into today's form as it is read. When a
release changes a default, add the old value to EARLIER_DEFAULTS and raise RELEASE.
"""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError

log = logging.getLogger(__name__)
Values = Mapping[str, Any]

RELEASE = "0.3"
_DEFAULTS_OF_0_2 = {
    "data.flip": True,
    "generator.sampling.steps": 50,
    "generator.read_all": True,
    "model.int8_samples": False,
    "certify.prior_share": 0.5,
}
EARLIER_DEFAULTS: dict[str, Values] = {
    "0.2": _DEFAULTS_OF_0_2,
    "0.1": {
        **_DEFAULTS_OF_0_2,
        "metric": "accuracy",
        "balance": "none",
        "quality.features": "random_conv",
        "data.fit": "crop",
        "model.recipe": "sgd",
        "generator.allow_bin": True,
        "study.protocol": "grid",
    },
}
# A typed value on the right asks for what an earlier release did under the value on the left.
SAME_MEANING = {"data.group": (None, "none"), "model.bfloat16": (False, "auto")}
REMOVED_KEYS = (
    "defaults_of",
    "data.reader",
    "study.screen_seeds",
    "study.screen_share",
    "study.confirm",
)
REMOVED_VALUES = {"study.search": "adaptive"}
ADDED_TO_AUTO = ("pool", "paste")  # No earlier study tried these generators unasked.
DIFFUSERS_NOISE_LEVELS = 1000
# A study's results used to leave these to the model's name, and to the start of a sentence.
HOW_TRAINED = {"frozen": "frozen, under a linear head", "timm": "fine-tuned"}
LEFT_OUT_CAUSES = {"there was": "time", "it cannot be used": "unusable", "it failed": "failed"}


def config(stored: Values) -> dict[str, Any]:
    """Return a stored config.yaml as today's release would have written it."""
    if "release" in stored:
        return dict(stored)
    found = {**stored, "release": "0.2" if stored.get("defaults_of") == 2 else "0.1"}
    if isinstance(found.get("augment"), str):
        found["augment"] = {"name": found["augment"]}
    if found.get("model", {}).get("library") == "frozen" and found["command"] != "study":
        found["steps"] = None  # It used to count as one step.
    for name, value in EARLIER_DEFAULTS[found["release"]].items():
        section, _, last = name.rpartition(".")
        if not section:
            found.setdefault(last, value)
        elif section in found:
            found[section] = {last: value, **found[section]}
    return found


def is_from_earlier_release(stored: Values) -> bool:
    return stored["release"] in EARLIER_DEFAULTS


def defaults_of(stored: Values) -> Values:
    """Return the defaults under which the command that made a stored folder ran."""
    defaults, study = dict(EARLIER_DEFAULTS[stored["release"]]), stored.get("study")
    if study and (not study["verdict"] or study["published"]):  # Either used to imply a grid.
        defaults["study.protocol"] = "grid"
    return defaults


def sized_as_in(stored: Values, sized: Values) -> Values:
    """Return the defaults that the folder's release sized to the images, given today's."""
    # No earlier release took the whole pool, and in 0.1 no model had sizes of its own.
    unused = ("pool_size", "m_S") if stored["release"] == "0.1" else ("pool_size",)
    return {name: value for name, value in sized.items() if name not in unused}


def real_changes(stored: Values, changes: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """Drop the differences in which today's settings only spell out what the folder did."""
    same = SAME_MEANING if is_from_earlier_release(stored) else {}
    return {name: change for name, change in changes.items() if same.get(name) != change}


def removed_keys(given: Values) -> dict[str, Any]:
    """Return the typed keys that no longer exist. They may still name a stored folder."""
    return {
        name: value
        for name, value in given.items()
        if name in REMOVED_KEYS or (name, value) in REMOVED_VALUES.items()
    }


def report_other_images(folder: Path, stored: Values, finished: bool) -> None:
    """Say that an earlier release's folder had other images, and refuse to go on with it."""
    what = (
        f"{folder} was begun by release {stored['release']}, and its images are now read or split "
        "differently, or have changed."
    )
    if not finished:
        raise InputError(
            f"{what} Nothing in it was changed. Another out= starts afresh. If only the split "
            "differs, data.group=none continues it with the earlier one."
        )
    log.warning("%s These are its stored results. Another out= gives today's.", what)


def warn_of_wrong_levels(folder: Path, stored: Values) -> bool:
    """Warn if the run sampled a diffusers model at wrong noise levels, and say whether it did."""
    generator = stored.get("generator") or {}
    if generator.get("name") != "diffusers" or "lora" in generator:
        return False
    if not DIFFUSERS_NOISE_LEVELS % (steps := generator["sampling"]["steps"]):
        return False
    log.warning(
        "%s was begun by release 0.1, whose diffusers sampler stepped to wrong noise levels at "
        "generator.sampling.steps=%s. The images that it drew then, and any results from them, "
        "are faulty. Run it again with another out=.",
        folder,
        steps,
    )
    return True


def asked_the_same(stored: Values, wanted: Values, chooses_generator: bool) -> bool:
    """Compare the `study.*` keys in a finished study's results with those of a command."""
    if chooses_generator:
        generators = [name for name in wanted["generators"] if name not in ADDED_TO_AUTO]
        wanted = {**wanted, "generators": generators}
    return all(
        value == stored[name]
        # The results give the seeds and folds that auto came to.
        or (value == "auto" and name in ("seeds", "folds"))
        or (f"study.{name}", stored[name]) in REMOVED_VALUES.items()
        for name, value in wanted.items()
        if name in stored
    ) and stored.get("arms") == wanted.get("arms")


def trial_results(stored: Values) -> dict[str, Any]:
    """Return the results of a study's trial with the fields that a study now reads."""
    if "warning_kinds" in stored:
        return dict(stored)
    # Warnings of one kind differ only in their numbers, names and examples.
    kinds = [re.sub(r"[\d,.]+|\[.*\]|'.*'|: .*", "", text) for text in stored["warnings"]]
    steps = 0 if stored.get("head") else stored["steps"]  # A frozen model used to count one step.
    return {**stored, "warning_kinds": kinds, "steps": steps}


def study_results(stored: Values) -> dict[str, Any]:
    """Return a study's results with the fields that its summary now reads."""
    if "overall_gain" in stored:
        return dict(stored)
    results = _tuned_results(stored) if "baseline" in stored else _grid_results(stored)
    if results["deployed"]:
        results["deployed"] = {"real_fraction": None, "reduced": {}, **results["deployed"]}
    # Its verdict rested on the validation images alone, and it gave no advice on other sources.
    overall = results["validation_gain"]
    return results | {"overall_gain": overall, "tried_outside_information": True, "amounts": []}


def _tuned_results(stored: Values) -> dict[str, Any]:
    results = {**stored, "left_out": [_left_out(entry) for entry in stored["left_out"]]}
    deployed = stored["deployed"]
    if deployed and "how_trained" not in deployed:
        otherwise = "trained from scratch" if "resnet" in deployed["model"] else "trained"
        how = HOW_TRAINED.get(deployed["model"], otherwise)
        results["deployed"] = _without_frozen_step(deployed) | {"how_trained": how}
        results |= {x: list(map(_without_frozen_step, stored[x])) for x in ("arms", "cells")}
        tried = list(map(_without_frozen_step, stored["baseline"]["tried"]))
        results["baseline"] = {"best": tried[0], "tried": tried}
    return results


def _without_frozen_step(row: Values) -> dict[str, Any]:
    return {**row, "steps": 0 if row["model"] == "frozen" else row["steps"]}


def _left_out(entry: Values) -> dict[str, Any]:
    """Read the cause, model and generator out of an entry that had only its two texts."""
    if "cause" in entry:
        return dict(entry)
    causes = (x for start, x in LEFT_OUT_CAUSES.items() if entry["why"].startswith(start))
    keys = dict(word.split("=", 1) for word in entry["what"].split() if "=" in word)
    choices = {group: keys.get(group) for group in ("model", "generator")}
    return {**entry, "cause": next(causes, "behind"), **choices}


def _grid_results(stored: Values) -> dict[str, Any]:
    """Add the fields that only a tuned study used to have."""
    score = f"validation_{stored.get('metric', 'accuracy')}"
    compared = [arm for arm in stored["arms"] if arm["gain"] is not None]
    missing = ("baseline", "leader", "validation_gain", "rules_out", "test_gain", "deployed")
    added: dict[str, Any] = dict.fromkeys([*missing, "more_labels"]) | {"left_out": []}
    if stored["verdict"]:
        chosen = [arm for arm in compared if arm["run"] == stored["recommendation"]["run"]]
        leader = max(chosen or compared, key=lambda arm: arm[score])
        # Such a grid compared each arm with its own baseline alone.
        baseline = next(
            arm | {"score": arm[score]}
            for arm in stored["arms"]
            if (arm["m_G"], arm["model"], arm["augment"]) == (0, leader["model"], leader["augment"])
        )
        added |= {
            "baseline": {"best": baseline, "tried": [baseline]},
            "leader": leader,
            "validation_gain": {name: leader[name] for name in ("gain", "gain_low", "gain_high")},
            "rules_out": max(arm["gain_high"] for arm in compared),
        }
    return {**stored, **added, "study": {"protocol": "grid", **stored["study"]}}


def answers(stored: Values, classes: int) -> dict[str, Any]:
    """Return a run's answers.npz. Release 0.1 kept no probabilities, so its answers are sure."""
    import numpy as np

    found = dict(stored)
    for split in ("validation", "test"):
        if f"{split}_probabilities" not in found:
            found[f"{split}_probabilities"] = np.eye(classes)[found[f"{split}_answers"]]
    return found
