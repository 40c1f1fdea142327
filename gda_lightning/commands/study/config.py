"""The keys of `gda study`, and the settings of its trials."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from gda_lightning.commands.study.arms import SWEPT_KEYS, Arm, set_of_overrides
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
# A key in one of these groups is routed to the choices that have it.
GROUPS = ("generator", "model", "augment")
AUTO = "auto"
# What a tuned study chooses from, in the order in which it tries them.
CANDIDATES: dict[str, tuple[str, ...]] = {
    "generator": ("paste", "vary", "gaussian"),
    "model": ("frozen", "resnet18", "timm"),
    "augment": ("standard", "strong", "none"),
}
# What auto means in a grid, which chooses nothing itself.
GRID_DEFAULTS = {
    "generators": ("gaussian", "edm"),
    "models": ("resnet18",),
    "augments": ("standard",),
    "seeds": 5,
    "folds": 1,
    "minutes": None,
    "search": "full",
}
DEFAULT_SLURM_GPUS = 1
DEFAULT_CPU_MINUTES = 20.0
DEFAULT_GPU_MINUTES = 60.0
# This generator is slow to fit, so a study tries it only if the user gives one of its keys.
OPT_IN_GENERATOR = "edm"
GENERATOR_FILE_SUFFIXES = (".safetensors", ".pkl")
# These keys say how the trials are run, and not what is compared.
EXECUTION_KEYS = ("workers", "launcher", "slurm", "dry_run")


def _names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(list_of(text)(name, value)))


class Slurm(Settings):
    affects_results = False
    partition: str | None = key(None, optional(text), "The partition of each trial's job.")
    account: str | None = key(None, optional(text), "The account to charge.")
    minutes: int = key(1440, count(1), "A job's time limit.")
    gpus: int = key(
        DEFAULT_SLURM_GPUS, count(), "A job's GPUs, which size the study. Match trainer.devices."
    )
    cpus: int = key(4, count(1), "A job's cores.")
    memory_gb: int = key(16, count(1), "A job's memory.")


class Study(Settings):
    affects_results = False  # These keys choose trials, each of which is named by its own settings.
    protocol: str = key(
        "tuned",
        one_of("tuned", "grid"),
        "tuned searches for the best classifier. grid runs the listed arms as they are.",
    )
    minutes: float | str | None = key(
        AUTO,
        optional(or_auto(positive)),
        "The time limit. auto is 20, or 60 on a GPU, but still runs the generators and seeds that "
        "you list. null has no limit.",
    )
    folds: int | str = key(
        AUTO,
        or_auto(count(1)),
        "The cross-validation folds. 1 validates on one split. auto is 3 for a small set.",
    )
    generators: tuple[str, ...] = key(
        (AUTO,),
        _names,
        "The generators to try, which may include your own. auto is pool if generator.source "
        "holds images, and paste if there are masks. If neither is ahead it is vary and gaussian, "
        f"and {OPT_IN_GENERATOR} too if you give one of its keys.",
    )
    mG: tuple[int, ...] | None = key(
        None,
        optional(list_of(count())),
        "The numbers of synthetic images. null is 3 and 30 times mS, or all of a pool, as far as "
        "the steps allow.",
    )
    models: tuple[str, ...] = key(
        (AUTO,),
        _names,
        "The models to try, each with its own baselines. auto is the best of frozen, resnet18 and "
        "timm on your own images, and resnet18 on a built-in set.",
    )
    augments: tuple[str, ...] = key(
        (AUTO,), _names, "The augmentations to try, each with its own baselines. auto tunes it."
    )
    arms: tuple[Overrides, ...] = key(
        ({},), list_of(set_of_overrides), "Sets of any keys, each crossed with the lists above."
    )
    seeds: int | str = key(
        AUTO,
        or_auto(count(1)),
        "Repeats, each with a trial for every fold. auto is as many as fit, up to 6; 5 in a grid.",
    )
    vary_subset: bool = key(False, switch, "Give each seed its own mS images.")
    budget: str = key(
        "steps",
        one_of("steps", "epochs", "given"),
        "Give arms equal steps, or the paper's equal epochs. given keeps whichever of the two an "
        "entry of study.arms has.",
    )
    alpha: float = key(
        0.05, number(0, 0.5, True), "The chance of recommending an arm when none helps."
    )
    verdict: bool = key(
        True, switch, "false only tabulates the arms, and recommends and refits none."
    )
    published: str | None = key(
        None, optional(one_of("table2")), "table2 shows the paper's figures beside a grid's."
    )
    search: str = key(
        AUTO, one_of(AUTO, "full"), "auto drops the arms that cannot win, and full drops none."
    )
    dry_run: bool = key(
        False, switch, "List the trials, estimate disk and time, and train nothing."
    )
    workers: int | str = key(
        "auto",
        or_auto(count(1)),
        "Trials at a time. auto is one for each GPU or core (up to 8), or 32 on SLURM.",
    )
    launcher: str = key(
        "local",
        one_of("local", "slurm", "submitit_local"),
        "Where trials run: local, slurm, or submitit_local, which tries submitit on this machine.",
    )
    slurm: Slurm

    def resolved(self) -> Self:
        study = replace(self, generators=tuple(x for x in self.generators if x != "none"))
        if not any(arm.m_G for arm in study.all_arms()):
            raise InputError("a study needs a generator, and a size above 0 in study.mG.")
        for name in (SWEPT_KEYS[group] for group in GROUPS):
            listed = getattr(study, name)
            if AUTO in listed and len(listed) > 1:
                raise InputError(f"study.{name} is either auto or a list of names, and not both.")
        if not self.is_grid:
            if self.published:
                raise InputError("study.published needs study.protocol=grid.")
            return study
        if self.minutes not in (AUTO, None) or self.folds not in (AUTO, 1):
            raise InputError(
                "study.minutes and study.folds need study.protocol=tuned. A grid runs every "
                "trial, on one validation split."
            )
        left_open = [name for name in GRID_DEFAULTS if getattr(study, name) in (AUTO, (AUTO,))]
        values: dict[str, Any] = {name: GRID_DEFAULTS[name] for name in left_open}
        return replace(study, **values)

    @property
    def is_grid(self) -> bool:
        return self.protocol == "grid"

    def comparison_keys(self) -> dict[str, Any]:
        """Return the `study.*` keys that say what is compared."""
        omitted = [*EXECUTION_KEYS, *(["arms"] if self.arms == ({},) else [])]
        return {name: value for name, value in self.as_plain().items() if name not in omitted}

    def all_arms(self, default_sizes: Callable[[Arm], Sequence[int]] = lambda _: [1]) -> list[Arm]:
        """Cross the lists. `default_sizes` gives an arm's values of m_G where no key does."""
        arms, swept = [], product(self.arms, self.models, self.augments, self.generators)
        for given, model, augment, generator in swept:
            keys = {"model": model, "augment": augment, "generator": generator, "mG": 1, **given}
            arm = Arm.of(keys)
            if "mG" in given or not arm.m_G:
                arms.append(arm)
            else:
                sizes = sorted(set(self.mG) - {0}) if self.mG else default_sizes(arm)
                arms += [arm._replace(m_G=size) for size in sizes]
        return list(dict.fromkeys(arms))


def _derived(default: Any, affects_results: bool = False) -> Any:
    return key(default, anything, "", settable=False, affects_results=affects_results)


class StudySettings(RunSettings):
    """Any key of `gda train` applies to every trial.

    generator.KEY and model.KEY go to the choices that have that key, and generator.edm.steps to
    one generator alone. finish_on_real is auto: 0.3, and 0 for a pool.
    """

    verb = "study"
    study: Study
    # The inherited fields are those of a real-only run. Trials are composed from the keys below:
    # those that all share, and those that were given for each generator, model and augmentation.
    shared: Overrides = _derived({})
    generators: Mapping[str, Overrides] = _derived({}, affects_results=True)
    models: Mapping[str, Overrides] = _derived({}, affects_results=True)
    augments: Mapping[str, Overrides] = _derived({}, affects_results=True)
    config: Config[Any] = key(
        None, anything, "", settable=False, stored=False, affects_results=False
    )
    left_open: tuple[str, ...] = _derived(())  # These groups were left at auto.

    @classmethod
    def from_config(cls, config: Config[Any]) -> Self:
        keys = _layered_keys(config.given, config.config_dir)
        ungrouped = {name: x for name, x in keys.items() if name.partition(".")[0] not in GROUPS}
        shared = {
            name: x
            for name, x in ungrouped.items()
            if name.partition(".")[0] not in ("study", "out")
        }
        real_only = {**ungrouped, "generator": "none", "finish_on_real": 0}
        settings = compose(replace(config, given=real_only), _hardware_of_trials(keys))
        if settings.trainer.num_nodes > 1:
            raise InputError("a study's trial runs on one node. Use trainer.num_nodes=1.")
        if settings.data.folds:
            raise InputError("a study cuts its own folds. Use study.folds, and not data.folds.")
        settings = replace(settings, shared={"data": settings.data_file, **shared}, config=config)
        settings = replace(settings, **settings._choices(keys))
        for arm in dict.fromkeys(arm.without_size for arm in settings.starting_arms()):
            settings.settings_of(arm)  # This raises any mistake in the arm's keys.
        return settings

    def _presets(self, keys: Overrides) -> Presets:
        return Presets(Config(RunSettings, keys, self.config.config_dir), self.trainer.hardware)

    def _choices(self, keys: Overrides) -> dict[str, Any]:
        """Return the fields that hold each choice's keys, and `study` with names for each auto."""
        lists = {group: getattr(self.study, SWEPT_KEYS[group]) for group in GROUPS}
        left_open = tuple(group for group in GROUPS if lists[group] == (AUTO,))
        candidates = CANDIDATES | ({"model": ("resnet18",)} if self.data.is_public else {})
        if self.data.is_public:  # They have no masks.
            candidates["generator"] = tuple(x for x in candidates["generator"] if x != "paste")
        if _names_a_pool(keys.get("generator.source")):
            candidates["generator"] = ("pool", *candidates["generator"])
        if any(name.startswith("generator.") for name in keys):
            candidates["generator"] += (OPT_IN_GENERATOR,)
        lists |= {group: candidates[group] for group in left_open}
        arms = replace(
            self.study, **{SWEPT_KEYS[group]: lists[group] for group in GROUPS}
        ).all_arms()
        # Naming every group lets the trials reuse what Hydra composes, which is the slow part.
        first = {"data": self.data_file, "generator": arms[0].generator, "model": arms[0].model}
        fields: dict[str, Any] = {}
        for group in GROUPS:
            names = dict.fromkeys(getattr(arm, group) for arm in arms)
            presets = {x: self._presets({**first, group: x}) for x in names}
            fields[SWEPT_KEYS[group]] = routed = _route(group, presets, keys)
            if group == "generator" and group in left_open:
                lists[group] = tuple(x for x in lists[group] if x != OPT_IN_GENERATOR or routed[x])
            elif group in left_open:  # A key that only some choices have narrows auto to those.
                lists[group] = tuple(x for x in lists[group] if routed.get(x)) or lists[group]
        study = replace(self.study, **{SWEPT_KEYS[group]: lists[group] for group in GROUPS})
        return fields | {"study": study, "left_open": left_open}

    def starting_arms(self, sizes: Callable[[Arm], Sequence[int]] = lambda _: [1]) -> list[Arm]:
        """Return the arms that the keys ask for, before any tuning."""
        augments = self.study.augments
        if "augment" in self.left_open:  # It is then tuned from the first, and not swept.
            augments = augments[:1]
        return replace(self.study, augments=augments).all_arms(sizes)

    def chooses(self, group: str) -> bool:
        """Say whether the study picks the generator, model or augmentation, and not the user."""
        return group in self.left_open and not any(group in keys for keys in self.study.arms)

    @property
    def planned_minutes(self) -> float | None:
        if not isinstance(self.study.minutes, str):
            return self.study.minutes
        if self.study.launcher == "slurm":  # Timings here say nothing of a cluster and its queue.
            return None
        return DEFAULT_GPU_MINUTES if self.trainer.on_gpu else DEFAULT_CPU_MINUTES

    @property
    def wandb_group(self) -> str:
        return self.wandb.group or os.environ.get("WANDB_RUN_GROUP") or self.folder.name

    def study_as_typed(self) -> Study:
        """Return `study` with auto back in each list that the user left open."""
        lists: dict[str, Any] = {SWEPT_KEYS[group]: (AUTO,) for group in self.left_open}
        return replace(self.study, **lists)

    def folder_words(self) -> list[str]:
        return [self.verb, self.data.name, f"seed{self.seed}"]

    def given_keys(self) -> dict[str, Any]:
        """Return the keys that repeat this study, together with its `study.*` keys."""
        keys = dict(self.shared)
        for routed in (self.generators, self.models, self.augments):
            for choice, given in routed.items():
                keys |= {name.replace(".", f".{choice}.", 1): x for name, x in given.items()}
        return keys

    def trial_keys(self, arm: Arm) -> dict[str, Any]:
        """Return the keys that `gda train` is given for an arm, before its seed and length."""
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
        return self.trial_settings(self.trial_keys(arm))

    def trial_settings(self, keys: Overrides) -> RunSettings:
        return compose(replace(self.config, kind=RunSettings, given=keys), self.trainer.hardware)


def _names_a_pool(source: Any) -> bool:
    path = Path(str(source)).expanduser()
    return source is not None and path.exists() and path.suffix not in GENERATOR_FILE_SUFFIXES


def _hardware_of_trials(keys: Overrides) -> Hardware:
    """Return the machine that the trials run on, which on a cluster is not this one."""
    if keys.get("study.launcher") != "slurm":
        return this_machine()
    name = "study.slurm.gpus"
    return Hardware(gpus=count()(name, keys.get(name, DEFAULT_SLURM_GPUS)))


def _layered_keys(given: Overrides, config_dir: Path | None) -> dict[str, Any]:
    """Merge a study's defaults, then its experiment's keys, then the user's."""
    given, experiment = dict(given), {}
    name = given.pop("experiment", None)
    if name is not None:
        known = choices("experiment", config_dir)
        if name not in known:
            raise unknown_choice("experiment", name, known)
        users_file = config_dir and config_dir / "experiment" / known[name].name
        file = users_file if users_file and users_file.is_file() else known[name]
        experiment = dict(flatten(read_file(file)))
    if given.keys() & {"steps", "epochs"}:
        experiment = {name: x for name, x in experiment.items() if name not in ("steps", "epochs")}
    keys = dict(flatten(read_file(CONFIGS / "study.yaml")))
    for layer in (experiment, given):
        # A swept key that is typed as for `gda train` stands for a list of one.
        for name, value in layer.items():
            if name in SWEPT_KEYS and f"study.{SWEPT_KEYS[name]}" in layer:
                raise InputError(f"give either {name} or study.{SWEPT_KEYS[name]}, and not both.")
            keys[f"study.{SWEPT_KEYS[name]}" if name in SWEPT_KEYS else name] = value
    return keys


def _route(
    group: str, presets: Mapping[str, Presets], given: Overrides
) -> dict[str, dict[str, Any]]:
    """Return, for each choice in the group, the given keys that are meant for it."""
    routed: dict[str, dict[str, Any]] = {name: {} for name in presets}
    for name in sorted((name for name in given if name.startswith(f"{group}.")), key=len):
        _, scope, *rest = name.split(".")
        if rest and scope in presets:
            routed[scope][".".join([group, *rest])] = given[name]
            continue
        having_it = [choice for choice, preset in presets.items() if name in preset.settable]
        if not having_it:
            raise unknown_key(
                name, sorted(x for preset in presets.values() for x in preset.settable)
            )
        pools = [x for x in having_it if presets[x].chosen["generator"].is_brought_by_the_user]
        for choice in pools if pools and name == "generator.source" else having_it:
            routed[choice][name] = given[name]
    return routed
