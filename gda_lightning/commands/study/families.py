"""What a tuned study may try, from the keys that the user left open."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.classifier.resnet.config import ResNetSettings
from gda_lightning.commands.study import tuning
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.materials import Materials
from gda_lightning.commands.study.plan import Plan
from gda_lightning.commands.study.search import Axis, Family
from gda_lightning.config.command import Overrides
from gda_lightning.errors import InputError, RunError

# Of the time that is left, for a model's first baseline. A frozen one's features are then cached.
# A study of one network needs about twelve such turns to tune it and repeat an arm.
FOR_FROZEN, FOR_ANOTHER_MODEL, FOR_THE_ONLY_MODEL = 0.45, 0.13, 0.08
SMALLER, FEWEST_STEPS, NARROWEST, MOST_VARIANTS = (2, 4), 100, 8, 2
SMALLEST_MAP = 14  # pixels a side, after a ResNet's first layer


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


def _lighter(model: ModelSettings, side: int, fixed: Collection[str]) -> list[Overrides]:
    """Ever cheaper ResNets. A stride is about as accurate as half the width, and is quicker."""
    found: list[Overrides] = [{}]
    if not isinstance(model, ResNetSettings):
        return found
    if "model.stride" not in fixed:
        strides = (model.stride * x for x in SMALLER)
        found += [{"model.stride": x} for x in strides if side >= x * SMALLEST_MAP]
    if "model.width" not in fixed and model.width // 2 >= NARROWEST:
        found.append({**found[-1], "model.width": model.width // 2})
    return found


def _starts(plan: Plan, arm: Arm, fixed: Collection[str], image_side: int) -> list[Arm]:
    """With each tuned key at its first value, and then cheaper: on smaller images, or lighter
    and then shorter. Synthetic images need steps more than a large network."""
    own = plan.settings_of(arm)
    if own.model.is_solved_at_once:
        side = None if "model.size" in fixed else own.model.preferred_side()
        return [arm, *(arm.but({"model.size": side // x}) for x in SMALLER if side)]
    steps = own.total_steps(own.mS or plan.m_S, 0)
    shortens = not ({"steps", "epochs"} & {*fixed} or own.model.saw_outside_data)
    found = []
    for count in [steps, *(steps // x for x in SMALLER if shortens and steps >= x * FEWEST_STEPS)]:
        keys = {"optim.lr": own.optim.lr, "optim.weight_decay": tuning.first_decay(own, count)}
        keys = {name: x for name, x in keys.items() if name not in fixed}
        found.append(arm.but(keys | ({} if count == steps else {"steps": count})))
    *larger, lightest = _lighter(own.model, image_side, fixed)
    return [*(found[0].but(keys) for keys in larger), *(x.but(lightest) for x in found)]


def _axes(
    plan: Plan, start: Arm, fixed: Collection[str], square: bool, penalty: Callable[[Arm], float]
) -> list[Axis]:
    own, settings = plan.settings_of(start), plan.settings
    if own.model.is_solved_at_once:
        tunable = hasattr(own.model, "penalty") and "model.penalty" not in fixed
        return [tuning.penalties(penalty)] if tunable else []
    names = [name for name in ("optim.weight_decay", "optim.lr") if name not in fixed]
    axes = [tuning.ladder(name, start.overrides[name]) for name in names]
    if "augment" in settings.left_open and not any("augment" in x for x in settings.study.arms):
        axes.insert(0, tuning.augmentations(plan.study.augments, fixed, square and own.data.flip))
    return axes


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
    # A solved head has no batches to mix, and keeps each image's weight equal.
    unused = ("augment", "real_fraction", "finish_on_real") * own.model.is_solved_at_once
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
    shrinks = not is_fixed and own.model.is_solved_at_once
    for each in listed if is_fixed else _largest_sizes(listed):
        arm = _on(baseline, each, _candidates(plan, each)[0])
        if not (is_fixed or shrinks) and plan.equal_steps:  # Or most would stay unseen.
            arm = arm._replace(m_G=min(arm.m_G, own.total_steps(plan.m_S, 0) * own.batch_size // 2))
        found.append([arm, *(arm._replace(m_G=1 + arm.m_G // x) for x in SMALLER if shrinks)])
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


def families(plan: Plan, materials: Materials, penalty: Callable[[Arm], float]) -> list[Family]:
    """`penalty` is the one that a frozen baseline's cells chose for themselves."""
    found, settings = [], plan.settings
    baselines = dict.fromkeys(arm.baseline for arm in (*plan.arms, *plan.real_only_arms))
    share = FOR_ANOTHER_MODEL if len(baselines) > 1 else FOR_THE_ONLY_MODEL
    for baseline in baselines:
        listed, fixed = [x for x in plan.arms if x.baseline == baseline], _given(plan, baseline)
        own = plan.settings_of(baseline)
        height, width, _ = materials.images(own).train.shape
        starts = _starts(plan, baseline, fixed, min(height, width))
        chosen = "model" in settings.left_open and not any("model" in x for x in plan.study.arms)
        found.append(
            Family(
                starts,
                _axes(plan, starts[0], fixed, height == width, penalty),
                partial(_arms, plan, listed),
                partial(_variants, plan, listed),
                is_listed=not chosen,
                share=FOR_FROZEN if own.model.is_solved_at_once else share,
            )
        )
    return found
