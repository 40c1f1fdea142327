"""The keys of `gda study`, and the settings of its cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from gda_lightning.commands.study.arms import AXES, Arm, set_of_overrides
from gda_lightning.commands.study.sizing import USUAL_SLURM_GPUS, sized_for_cells
from gda_lightning.commands.train.config import RunSettings
from gda_lightning.config import Settings, key
from gda_lightning.config.command import Overrides
from gda_lightning.config.compose import CONFIGS, Presets, choices, compose, data_choice, read_file
from gda_lightning.config.keys import flatten, keys_of
from gda_lightning.config.rules import (
    anything,
    count,
    list_of,
    number,
    one_of,
    optional,
    or_auto,
    positive,
    probability,
    switch,
    text,
)
from gda_lightning.errors import InputError, unknown_choice, unknown_key

FINISH_ON_REAL = 0.3
ROUTED = ("generator", "model", "augment")
AUTO = "auto"
# What a tuned study chooses from, in the order in which it tries them.
USUAL = {
    "generator": ("vary", "gaussian"),
    "model": ("frozen", "resnet18", "timm"),
    "augment": ("standard", "strong", "none"),
}
WHEN_GIVEN_A_KEY = "edm"  # Its fit takes more time than it has earned, unless someone asks.


def _names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(list_of(text)(name, value)))


class Slurm(Settings):
    affects_results = False
    partition: str | None = key(None, optional(text), "The partition of each cell's job.")
    account: str | None = key(None, optional(text), "The account to charge.")
    minutes: int = key(1440, count(1), "A job's time limit.")
    gpus: int = key(
        USUAL_SLURM_GPUS, count(), "A job's GPUs, which size the study. Match trainer.devices."
    )
    cpus: int = key(4, count(1), "A job's cores.")
    memory_gb: int = key(16, count(1), "A job's memory.")


class Study(Settings):
    affects_results = False  # They choose cells, each of which is named by its own settings.
    protocol: str = key(
        "tuned",
        one_of("tuned", "grid"),
        "tuned searches for the best classifier. grid runs the listed arms as they are.",
        earlier="grid",
    )
    minutes: float | str | None = key(
        AUTO,
        optional(or_auto(positive)),
        "The time to plan for. auto is 20, or 60 on a GPU, and yields to listed generators and "
        "seeds. null has no limit.",
        earlier=None,
    )
    folds: int | str = key(
        AUTO,
        or_auto(count(1)),
        "Of the cross-validation. 1 validates on one split. auto is 3 for a small set.",
        earlier=1,
    )
    generators: tuple[str, ...] = key(
        (AUTO,),
        _names,
        f"May include pool and your own. auto is {' and '.join(USUAL['generator'])}, and "
        f"{WHEN_GIVEN_A_KEY} too if it has a generator key that you give.",
        earlier=("gaussian", "edm"),
    )
    mG: tuple[int, ...] | None = key(
        None,
        optional(list_of(count())),
        "null is 3 and 30 times mS, within the budget and the pool.",
    )
    models: tuple[str, ...] = key(
        (AUTO,),
        _names,
        "Each has its own baselines. auto is the best of frozen, resnet18 and timm on your own "
        "images, and resnet18 on a built-in set.",
        earlier=("resnet18",),
    )
    augments: tuple[str, ...] = key(
        (AUTO,), _names, "Each has its own baselines. auto tunes it.", earlier=("standard",)
    )
    arms: tuple[Overrides, ...] = key(
        ({},), list_of(set_of_overrides), "Sets of any keys, each crossed with the lists above."
    )
    seeds: int | str = key(
        AUTO,
        or_auto(count(1)),
        "Repeats, each with a run for every fold. auto is as many as fit, up to 6.",
        earlier=5,
    )
    vary_subset: bool = key(False, switch, "Give each seed its own mS images.")
    budget: str = key(
        "steps", one_of("steps", "epochs"), "Equal steps, or the paper's equal epochs."
    )
    alpha: float = key(
        0.05, number(0, 0.5, True), "The chance of recommending an arm when none helps."
    )
    verdict: bool = key(True, switch, "false only tabulates, on the grid.")
    published: str | None = key(
        None, optional(one_of("table2")), "table2 shows the paper's figures."
    )
    search: str = key(
        AUTO,
        one_of(AUTO, "full", "adaptive"),
        "auto drops the arms that cannot win, and full drops none. adaptive screens on a short "
        "schedule, then confirms the best.",
        earlier="full",
    )
    screen_seeds: int = key(2, count(1), "The screen's seeds.")
    screen_share: float = key(0.33, probability, "The screen's share of the budget.")
    confirm: int = key(1, count(1), "The arms that then run in full.")
    dry_run: bool = key(False, switch, "List the cells, estimate disk and time, and train nothing.")
    workers: int | str = key(
        "auto",
        or_auto(count(1)),
        "Cells at a time. auto is the GPUs, up to 8 cores, or 32 on SLURM.",
    )
    launcher: str = key(
        "local",
        one_of("local", "slurm", "submitit_local"),
        "local, slurm, or submitit_local to try it.",
    )
    slurm: Slurm

    def resolved(self) -> Self:
        found = replace(self, generators=tuple(x for x in self.generators if x != "none"))
        if not any(arm.m_G for arm in found.all_arms()):
            raise InputError("a study needs a generator, and a size above 0 in study.mG.")
        for name in (AXES[group] for group in ROUTED):
            if AUTO in (listed := getattr(found, name)) and len(listed) > 1:
                raise InputError(f"study.{name} is either auto or a list of names, and not both.")
        if self.protocol == "tuned" and self.verdict and not self.published:
            return found
        if self.minutes not in (AUTO, None) or self.folds not in (AUTO, 1):
            raise InputError(
                "study.minutes and study.folds need study.protocol=tuned and study.verdict=true. "
                "A grid runs every cell, on one validation split."
            )
        left = [name for name, x in vars(found).items() if x in (AUTO, (AUTO,))]
        earlier = {name: keys_of(Study)[name].earlier for name in left}
        return replace(found, protocol="grid", **earlier)

    def all_arms(self, usual_sizes: Callable[[Arm], Sequence[int]] = lambda _: [1]) -> list[Arm]:
        """Without their baselines. `usual_sizes` gives an arm's m_G where no key does."""
        found, swept = [], product(self.arms, self.models, self.augments, self.generators)
        for given, model, augment, generator in swept:
            keys = {"model": model, "augment": augment, "generator": generator, "mG": 1, **given}
            if "mG" in given or not (arm := Arm.of(keys)).m_G:
                found.append(Arm.of(keys))
            else:
                sizes = sorted(set(self.mG) - {0}) if self.mG else usual_sizes(arm)
                found += [arm._replace(m_G=size) for size in sizes]
        return list(dict.fromkeys(found))


def _derived(default: Any, affects_results: bool = False) -> Any:
    return key(default, anything, "", settable=False, affects_results=affects_results)


class StudySettings(RunSettings):
    """Any key of `gda train` applies to every cell.

    generator.KEY and model.KEY go to the choices that have that key, and generator.edm.steps to
    one generator alone. finish_on_real is auto: 0.3, and 0 for a pool.
    """

    verb, widens_in_place = "study", True
    study: Study
    # The fields above are a real-only run's. The cells are composed from the keys below.
    shared: Overrides = _derived({})
    scaled: Overrides = _derived({})
    generators: Mapping[str, Overrides] = _derived({}, affects_results=True)
    models: Mapping[str, Overrides] = _derived({}, affects_results=True)
    augments: Mapping[str, Overrides] = _derived({}, affects_results=True)
    config_dir: Path | None = _derived(None)
    left_open: tuple[str, ...] = _derived(())  # The groups in which the study chooses.

    @classmethod
    def read(cls, given: Overrides, config_dir: Path | None = None) -> Self:
        with sized_for_cells(keys := _layered_keys(given, config_dir)):
            return cls._from_keys(keys, config_dir)

    @classmethod
    def _from_keys(cls, keys: Overrides, config_dir: Path | None) -> Self:
        whole = {name: x for name, x in keys.items() if name.partition(".")[0] not in ROUTED}
        shared = {
            name: x for name, x in whole.items() if name.partition(".")[0] not in ("study", "out")
        }
        shared = {"data": data_choice(keys), **shared}
        real_only = {**whole, "generator": "none", "finish_on_real": 0}
        found = compose(cls, real_only, config_dir)
        if found.trainer.num_nodes > 1:
            raise InputError("a study's cell runs on one node. Use trainer.num_nodes=1.")
        if found.data.folds:
            raise InputError("a study cuts its own folds. Use study.folds, and not data.folds.")
        derived: dict[str, Any] = {
            "shared": shared,
            "config_dir": config_dir and config_dir.absolute(),
        }
        derived |= found._choices(keys, shared["data"], config_dir)
        found = replace(found, **derived)._with_cells_checked()  # Before the images are read.
        if scaled := found.scaled_preset(real_only, found.mS):
            found = replace(compose(cls, real_only, config_dir, scaled), **derived, scaled=scaled)
            return found._with_cells_checked()
        return found

    def _choices(self, keys: Overrides, data: str, config_dir: Path | None) -> dict[str, Any]:
        """Each choice's own keys, and the study with names in the place of each auto."""
        lists = {group: getattr(self.study, AXES[group]) for group in ROUTED}
        left_open = tuple(group for group in ROUTED if lists[group] == (AUTO,))
        usual = USUAL | ({"model": ("resnet18",)} if self.data.is_public else {})
        if any(name.startswith("generator.") for name in keys):
            usual["generator"] += (WHEN_GIVEN_A_KEY,)
        lists |= {group: usual[group] for group in left_open}
        arms = replace(self.study, **{AXES[group]: lists[group] for group in ROUTED}).all_arms()
        # Naming every group lets the cells reuse what Hydra composes, which is the slow part.
        first = {"data": data, "generator": arms[0].generator, "model": arms[0].model}
        found: dict[str, Any] = {}
        for group in ROUTED:
            names = dict.fromkeys(getattr(arm, group) for arm in arms)
            presets = {x: Presets(RunSettings, {**first, group: x}, config_dir) for x in names}
            found[AXES[group]] = routed = _route(group, presets, keys)
            if group == "generator" and group in left_open:
                lists[group] = tuple(x for x in lists[group] if x != WHEN_GIVEN_A_KEY or routed[x])
            elif group in left_open:  # A given key says which is meant.
                lists[group] = tuple(x for x in lists[group] if routed.get(x)) or lists[group]
        study = replace(self.study, **{AXES[group]: lists[group] for group in ROUTED})
        return found | {"study": study, "left_open": left_open}

    def starting_arms(self, sizes: Callable[[Arm], Sequence[int]] = lambda _: [1]) -> list[Arm]:
        """An augmentation that is left open is not swept, but tuned from the first."""
        augments = self.study.augments[: 1 if "augment" in self.left_open else None]
        return replace(self.study, augments=augments).all_arms(sizes)

    def study_as_asked(self) -> Study:
        lists: dict[str, Any] = {AXES[group]: (AUTO,) for group in self.left_open}
        return replace(self.study, **lists)

    def _with_cells_checked(self) -> Self:
        for arm in dict.fromkeys(arm.without_its_size for arm in self.starting_arms()):
            self.settings_of(arm)
        return self

    def folder_words(self) -> list[str]:
        return [self.verb, self.data.name, f"seed{self.seed}"]

    def suits_first_defaults(self) -> bool:
        cells = (self.settings_of(arm.baseline) for arm in self.starting_arms())
        return all(cell.suits_first_defaults() for cell in cells)

    def given_keys(self) -> dict[str, Any]:
        """Those that repeat this study, together with its `study.*` keys."""
        keys = dict(self.shared)
        for routed in (self.generators, self.models, self.augments):
            for choice, given in routed.items():
                keys |= {name.replace(".", f".{choice}.", 1): x for name, x in given.items()}
        return keys

    def cell_keys(self, arm: Arm) -> dict[str, Any]:
        """What `gda train` is given for one arm, before its seed and budget."""
        keys = {**self.shared, "model": arm.model, **self.models[arm.model]}
        keys |= {"augment": arm.augment, **self.augments.get(arm.augment, {})}
        if arm.overrides.keys() & {"steps", "epochs"}:
            keys = {name: x for name, x in keys.items() if name not in ("steps", "epochs")}
        finish = keys.pop("finish_on_real")
        if arm.m_G:
            keys |= {"generator": arm.generator, **self.generators[arm.generator]}
            if finish == "auto":  # Finishing on real images could hide a pool's wrong labels.
                kind = Presets(RunSettings, keys, self.config_dir).chosen["generator"]
                # Release 0.1 knew a pool by its name, and so missed one in a user's own file.
                known = self.defaults_of > 1 or arm.generator in kind.built_in_names
                finish = 0 if kind.is_brought_by_the_user and known else FINISH_ON_REAL
            keys["finish_on_real"] = finish
        return keys | {"mG": arm.m_G} | arm.overrides

    def settings_of(self, arm: Arm) -> RunSettings:
        return self.cell_settings(self.cell_keys(arm))

    def cell_settings(self, keys: Overrides) -> RunSettings:
        return compose(RunSettings, keys, self.config_dir, self.scaled)


def _layered_keys(given: Overrides, config_dir: Path | None) -> dict[str, Any]:
    """A study's defaults, then its experiment's keys, then the user's."""
    given, experiment = dict(given), {}
    if (name := given.pop("experiment", None)) is not None:
        if name not in (known := choices("experiment", config_dir)):
            raise unknown_choice("experiment", name, known)
        own = config_dir and config_dir / "experiment" / known[name].name
        experiment = dict(flatten(read_file(own if own and own.is_file() else known[name])))
    if given.keys() & {"steps", "epochs"}:
        experiment = {name: x for name, x in experiment.items() if name not in ("steps", "epochs")}
    keys = dict(flatten(read_file(CONFIGS / "study.yaml")))
    for layer in (experiment, given):
        for name, value in layer.items():  # As typed for `gda train`, an axis is a list of one.
            if name in AXES and f"study.{AXES[name]}" in layer:
                raise InputError(f"give either {name} or study.{AXES[name]}, and not both.")
            keys[f"study.{AXES[name]}" if name in AXES else name] = value
    return keys


def _route(
    group: str, presets: Mapping[str, Presets], given: Overrides
) -> dict[str, dict[str, Any]]:
    """For each choice in the group, the given keys that are meant for it."""
    routed: dict[str, dict[str, Any]] = {name: {} for name in presets}
    for name in sorted((name for name in given if name.startswith(f"{group}.")), key=len):
        _, scope, *rest = name.split(".")
        if rest and scope in presets:
            routed[scope][".".join([group, *rest])] = given[name]
            continue
        if not (
            having_it := [choice for choice, preset in presets.items() if name in preset.settable]
        ):
            raise unknown_key(
                name, sorted(x for preset in presets.values() for x in preset.settable)
            )
        pools = [x for x in having_it if presets[x].chosen["generator"].is_brought_by_the_user]
        for choice in pools if pools and name == "generator.source" else having_it:
            routed[choice][name] = given[name]
    return routed
