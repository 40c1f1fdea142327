"""What a tuned study may try, from the keys that the user left open."""

from collections.abc import Callable, Sequence
from functools import partial

from gda_lightning.classifier.learner import Results
from gda_lightning.commands.study import tuning
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.materials import Materials
from gda_lightning.commands.study.plan import Plan
from gda_lightning.commands.study.search import Family
from gda_lightning.errors import InputError, RunError

# Of the time that is left, for a model's first baseline. A frozen one's features are then cached.
# A study of one network needs about twelve such turns to tune it and repeat an arm.
FOR_FROZEN, FOR_ANOTHER_MODEL, FOR_THE_ONLY_MODEL = 0.45, 0.13, 0.08
RunsOf = Callable[[Arm], Sequence[Results]]
FEWER_SYNTHETIC_BY = (2, 4)
MOST_VARIANTS = 2


def usable_arms(materials: Materials) -> tuple[list[Arm], dict[str, str]]:
    """The starting arms, and why any model or generator that the study chose had to be left out."""
    settings, faults = materials.settings, dict[str, Exception]()
    usable = list(dict.fromkeys(arm.without_its_size for arm in settings.starting_arms()))
    for group in ("model", "generator"):
        for arm in list(usable):
            name = f"{group}={getattr(arm, group)}"
            try:
                if name not in faults:
                    materials.check_arm(arm.baseline if group == "model" else arm)
            except (InputError, RunError) as error:
                if group not in settings.left_open or any(group in x for x in settings.study.arms):
                    raise
                faults[name] = error
            if name in faults:
                usable.remove(arm)
        if not any(arm.m_G for arm in usable):
            raise next(x for name, x in faults.items() if name.startswith(group))
    return usable, {name: f"it cannot be used here: {error}" for name, error in faults.items()}


def _given(plan: Plan, arm: Arm) -> set[str]:
    """The keys that the user fixed. A study's own default for finish_on_real is auto."""
    settings = plan.settings
    routed = settings.models[arm.model], settings.generators.get(arm.generator, {})
    layers = settings.shared, *routed, *settings.augments.values(), arm.overrides
    return {name for keys in layers for name, value in keys.items() if value != "auto"}


def _has_listed_sizes(plan: Plan) -> bool:
    return plan.study.mG is not None or any("mG" in keys for keys in plan.study.arms)


def _candidates(plan: Plan, listed: Arm) -> list[dict[str, object]]:
    own, given, found = plan.settings_of(listed), _given(plan, listed), []
    # Without steps there are no batches whose mix could be tuned.
    unused = (*own.model.fixed_keys(), *([] if own.total_steps(1, 0) else ["real_fraction"]))
    for keys in type(own.generator).candidates():
        left = {x: keys[x] for x in keys if x not in given and not x.startswith(unused)}
        if left not in found:
            found.append(left)
    return found


def _on(baseline: Arm, listed: Arm, keys: dict[str, object]) -> Arm:
    return baseline.but(
        {**keys, **listed.overrides, "generator": listed.generator, "mG": listed.m_G}
    )


def _largest_sizes(listed: Sequence[Arm]) -> list[Arm]:
    return list({arm.without_its_size: arm for arm in listed}.values())


def _arms(plan: Plan, listed: Sequence[Arm], baseline: Arm) -> list[list[Arm]]:
    """A size that the user left open starts at the largest, and shrinks if images cost much."""
    is_fixed = _has_listed_sizes(plan) or plan.study.search != "auto"
    own, found = plan.settings_of(baseline), []
    shrinks = not is_fixed and own.model.learner().caches_features
    for each in listed if is_fixed else _largest_sizes(listed):
        arm = _on(baseline, each, _candidates(plan, each)[0])
        if not (is_fixed or shrinks) and plan.equal_steps:  # Or most would stay unseen.
            arm = arm._replace(m_G=min(arm.m_G, own.total_steps(plan.m_S, 0) * own.batch_size // 2))
        found.append(
            [arm, *(arm._replace(m_G=1 + arm.m_G // x) for x in FEWER_SYNTHETIC_BY if shrinks)]
        )
    return found


def _variants(plan: Plan, listed: Sequence[Arm], leader: Arm) -> list[Arm]:
    """Each costs some power, since the intervals allow for every arm."""
    mine = [arm for arm in listed if arm.generator == leader.generator]
    if plan.study.arms != ({},):
        return []
    first, *others = _candidates(plan, mine[0])
    smaller = [leader._replace(m_G=arm.m_G) for arm in mine if arm.m_G < leader.m_G]
    changed = [leader.without(first).but(keys) for keys in others]
    return [*changed[:1], *([] if _has_listed_sizes(plan) else smaller), *changed[1:]][
        :MOST_VARIANTS
    ]


def _tuned_family(
    plan: Plan, baseline: Arm, listed: Sequence[Arm], runs_of: RunsOf, is_the_only_one: bool
) -> Family:
    settings, own, fixed = plan.settings, plan.settings_of(baseline), _given(plan, baseline)
    data, learner = plan.materials.images(own), plan.materials.learner(own)
    space = learner.search_space(data, own.mS or plan.m_S, fixed)

    def is_left_open(group: str) -> bool:
        return group in settings.left_open and not any(group in x for x in plan.study.arms)

    axes = [tuning.along(tunable, runs_of) for tunable in space.tunables]
    if is_left_open("augment") and "augment" not in own.model.fixed_keys():
        height, width, _ = data.train.shape
        may_turn = height == width and learner.plan.mirrors
        axes.insert(0, tuning.augmentations(plan.study.augments, fixed, may_turn))
    share = FOR_THE_ONLY_MODEL if is_the_only_one else FOR_ANOTHER_MODEL
    return Family(
        [baseline.but(keys) for keys in space.starts],
        axes,
        partial(_arms, plan, listed),
        partial(_variants, plan, listed),
        is_listed=not is_left_open("model"),
        share=FOR_FROZEN if learner.caches_features else share,
    )


def _fixed_family(baseline: Arm, listed: Sequence[Arm]) -> Family:
    return Family([baseline], [], lambda _: [[arm] for arm in listed], is_listed=True)


def families(plan: Plan, runs_of: RunsOf) -> list[Family]:
    """Return a family for each baseline. In a grid, none has anything to tune."""
    baselines = dict.fromkeys(arm.baseline for arm in (*plan.arms, *plan.real_only_arms))
    listed = {x: [arm for arm in plan.arms if arm.baseline == x] for x in baselines}
    if plan.study.is_grid:
        return [_fixed_family(x, listed[x]) for x in baselines]
    return [_tuned_family(plan, x, listed[x], runs_of, len(baselines) == 1) for x in baselines]
