"""The keys of `gda study`, and the settings of its cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from gda_lightning.commands.study.arms import AXES, Arm, set_of_overrides
from gda_lightning.config import Settings, key
from gda_lightning.config.command import Config, Overrides
from gda_lightning.config.files import CONFIGS, choices, read_file
from gda_lightning.config.keys import flatten
from gda_lightning.config.rules import (
    anything,
    count,
    list_of,
    number,
    one_of,
    optional,
    or_auto,
    positive,
    switch,
    text,
)
from gda_lightning.engine.hardware import Hardware, this_machine
from gda_lightning.errors import InputError, unknown_choice, unknown_key
from gda_lightning.run.compose import Presets, compose
from gda_lightning.run.config import RunSettings

FINISH_ON_REAL = 0.3
ROUTED = ("generator", "model", "augment")
AUTO = "auto"
# What a tuned study chooses from, in the order in which it tries them.
USUAL = {
    "generator": ("vary", "gaussian"),
    "model": ("frozen", "resnet18", "timm"),
    "augment": ("standard", "strong", "none"),
}
# What auto means in a grid, which chooses nothing itself.
GRID = {
    "generators": ("gaussian", "edm"),
    "models": ("resnet18",),
    "augments": ("standard",),
    "seeds": 5,
    "folds": 1,
    "minutes": None,
    "search": "full",
}
USUAL_SLURM_GPUS = 1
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
    )
    minutes: float | str | None = key(
        AUTO,
        optional(or_auto(positive)),
        "The time to plan for. auto is 20, or 60 on a GPU, and yields to listed generators and "
        "seeds. null has no limit.",
    )
    folds: int | str = key(
        AUTO,
        or_auto(count(1)),
        "Of the cross-validation. 1 validates on one split. auto is 3 for a small set.",
    )
    generators: tuple[str, ...] = key(
        (AUTO,),
        _names,
        f"May include pool and your own. auto is {' and '.join(USUAL['generator'])}, and "
        f"{WHEN_GIVEN_A_KEY} too if it has a generator key that you give.",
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
    )
    augments: tuple[str, ...] = key((AUTO,), _names, "Each has its own baselines. auto tunes it.")
    arms: tuple[Overrides, ...] = key(
        ({},), list_of(set_of_overrides), "Sets of any keys, each crossed with the lists above."
    )
    seeds: int | str = key(
        AUTO,
        or_auto(count(1)),
        "Repeats, each with a run for every fold. auto is as many as fit, up to 6.",
    )
    vary_subset: bool = key(False, switch, "Give each seed its own mS images.")
    budget: str = key(
        "steps", one_of("steps", "epochs"), "Equal steps, or the paper's equal epochs."
    )
    alpha: float = key(
        0.05, number(0, 0.5, True), "The chance of recommending an arm when none helps."
    )
    verdict: bool = key(True, switch, "false only tabulates the arms, and deploys none.")
    published: str | None = key(
        None, optional(one_of("table2")), "table2 shows the paper's figures beside a grid's."
    )
    search: str = key(
        AUTO, one_of(AUTO, "full"), "auto drops the arms that cannot win, and full drops none."
    )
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
        if not self.is_grid:
            if self.published:
                raise InputError("study.published needs study.protocol=grid.")
            return found
        if self.minutes not in (AUTO, None) or self.folds not in (AUTO, 1):
            raise InputError(
                "study.minutes and study.folds need study.protocol=tuned. A grid runs every "
                "trial, on one validation split."
            )
        left_open = [name for name in GRID if getattr(found, name) in (AUTO, (AUTO,))]
        values: dict[str, Any] = {name: GRID[name] for name in left_open}
        return replace(found, **values)

    @property
    def is_grid(self) -> bool:
        return self.protocol == "grid"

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

    verb = "study"
    study: Study
    # The fields above are a real-only run's. The cells are composed from the keys below.
    shared: Overrides = _derived({})
    generators: Mapping[str, Overrides] = _derived({}, affects_results=True)
    models: Mapping[str, Overrides] = _derived({}, affects_results=True)
    augments: Mapping[str, Overrides] = _derived({}, affects_results=True)
    config: Config[Any] = key(
        None, anything, "", settable=False, stored=False, affects_results=False
    )
    left_open: tuple[str, ...] = _derived(())  # The groups in which the study chooses.

    @classmethod
    def from_config(cls, config: Config[Any]) -> Self:
        keys = _layered_keys(config.given, config.config_dir)
        whole = {name: x for name, x in keys.items() if name.partition(".")[0] not in ROUTED}
        shared = {
            name: x for name, x in whole.items() if name.partition(".")[0] not in ("study", "out")
        }
        real_only = {**whole, "generator": "none", "finish_on_real": 0}
        found = compose(replace(config, given=real_only), _hardware_of_trials(keys))
        if found.trainer.num_nodes > 1:
            raise InputError("a study's cell runs on one node. Use trainer.num_nodes=1.")
        if found.data.folds:
            raise InputError("a study cuts its own folds. Use study.folds, and not data.folds.")
        found = replace(found, shared={"data": found.data_file, **shared}, config=config)
        return replace(found, **found._choices(keys))._with_cells_checked()

    def _presets(self, keys: Overrides) -> Presets:
        return Presets(Config(RunSettings, keys, self.config.config_dir), self.trainer.hardware)

    def _choices(self, keys: Overrides) -> dict[str, Any]:
        """Each choice's own keys, and the study with names in the place of each auto."""
        lists = {group: getattr(self.study, AXES[group]) for group in ROUTED}
        left_open = tuple(group for group in ROUTED if lists[group] == (AUTO,))
        usual = USUAL | ({"model": ("resnet18",)} if self.data.is_public else {})
        if any(name.startswith("generator.") for name in keys):
            usual["generator"] += (WHEN_GIVEN_A_KEY,)
        lists |= {group: usual[group] for group in left_open}
        arms = replace(self.study, **{AXES[group]: lists[group] for group in ROUTED}).all_arms()
        # Naming every group lets the cells reuse what Hydra composes, which is the slow part.
        first = {"data": self.data_file, "generator": arms[0].generator, "model": arms[0].model}
        found: dict[str, Any] = {}
        for group in ROUTED:
            names = dict.fromkeys(getattr(arm, group) for arm in arms)
            presets = {x: self._presets({**first, group: x}) for x in names}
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
                kind = self._presets(keys).chosen["generator"]
                finish = 0 if kind.is_brought_by_the_user else FINISH_ON_REAL
            keys["finish_on_real"] = finish
        return keys | {"mG": arm.m_G} | arm.overrides

    def settings_of(self, arm: Arm) -> RunSettings:
        return self.cell_settings(self.cell_keys(arm))

    def cell_settings(self, keys: Overrides) -> RunSettings:
        return compose(replace(self.config, kind=RunSettings, given=keys), self.trainer.hardware)


def _hardware_of_trials(keys: Overrides) -> Hardware:
    """A study takes its defaults from the machine that its trials run on, not from a login node."""
    if keys.get("study.launcher") != "slurm":
        return this_machine()
    name = "study.slurm.gpus"
    return Hardware(gpus=count()(name, keys.get(name, USUAL_SLURM_GPUS)))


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
