"""A study's search space: for each model, the baselines and synthetic arms that it may try."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from gda_lightning.classifier.learner import Results, Tunable
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.plan import StudyPlan
from gda_lightning.commands.study.search import Axis, Family
from gda_lightning.config.command import Overrides

ResultsOf = Callable[[Arm], Sequence[Results]]  # It gives the results of an arm's finished trials.
# A model's first baseline may take this fraction of the time that is left.
TIME_WITH_CACHED_FEATURES = 0.45  # Its later trials then cost little.
TIME_FOR_ONE_OF_SEVERAL_MODELS = 0.13
TIME_FOR_THE_ONLY_MODEL = 0.08  # Tuning it and repeating an arm take about twelve times as long.
FEWER_SYNTHETIC_BY = (2, 4)
MAX_VARIANTS = 2  # Each costs some power, since the intervals allow for every arm.

HALF_STRENGTH: Overrides = {"augment.strength": 0.5}
# Size and colour decide some classes.
NO_ZOOM_OR_COLOUR: Overrides = {"augment.zoom": False, "augment.colour": False}
# Microscope slides and machine parts have no up and down.
ANY_ORIENTATION: Overrides = {"augment.quarter_turns": True, "augment.vertical_flip": True}


def hyperparameter_axis(tunable: Tunable, results_of: ResultsOf) -> Axis:
    """Return the axis of one of a learner's keys."""

    def neighbours(arm: Arm) -> list[Arm]:
        key, chosen = tunable.key, {}
        if tunable.chosen_by_runs:
            chosen = {key: tunable.chosen_by_runs(results_of(arm.without([key])))}
        values = tunable.neighbours((chosen | arm.overrides)[key])
        return [arm.with_keys({key: value}) for value in values if value != chosen.get(key)]

    return neighbours


def augmentation_axis(names: Collection[str], fixed: Collection[str], may_turn: bool) -> Axis:
    """Return an axis of the named augmentations, and of two altered forms of `strong`.

    Once a form of `strong` leads, its neighbours turn each alteration on or off. No alteration
    touches a key in `fixed`.
    """
    possible = [HALF_STRENGTH, NO_ZOOM_OR_COLOUR, *([ANY_ORIENTATION] if may_turn else [])]
    alterations = [keys for keys in possible if keys.keys().isdisjoint(fixed)]

    def toggled(arm: Arm, keys: Overrides) -> Arm:
        return arm.without(keys) if keys.keys() & arm.overrides else arm.with_keys(keys)

    def neighbours(arm: Arm) -> list[Arm]:
        if arm.augment == "strong":
            return [toggled(arm, keys) for keys in alterations]
        plain = arm.without([name for keys in alterations for name in keys])
        altered = []
        if "strong" in names:
            for together in (alterations[:1], alterations[1:]):
                merged = {name: value for keys in together for name, value in keys.items()}
                altered.append(plain.with_keys({"augment": "strong", **merged}))
        # The altered forms come first, as they win most often and the time may not reach all.
        return altered + [plain._replace(augment=name) for name in names]

    return neighbours


def _fixed_keys(plan: StudyPlan, arm: Arm) -> set[str]:
    """Return the keys that the user gave for this arm. A value of auto leaves its key open."""
    settings = plan.settings
    routed = settings.models[arm.model], settings.generators.get(arm.generator, {})
    layers = settings.shared, *routed, *settings.augments.values(), arm.overrides
    return {name for keys in layers for name, value in keys.items() if value != "auto"}


def _has_listed_sizes(plan: StudyPlan) -> bool:
    return plan.study.mG is not None or any("mG" in keys for keys in plan.study.arms)


def _recipes(plan: StudyPlan, arm: Arm) -> list[Overrides]:
    """Return the sets of keys that the arm's generator suggests, as far as they are left open."""
    settings, fixed = plan.settings_of(arm), _fixed_keys(plan, arm)
    unused = tuple(settings.model.fixed_keys())
    if not settings.total_steps(1, 0):  # Without steps there are no batches to mix.
        unused += ("real_fraction",)
    recipes: list[Overrides] = []
    for keys in type(settings.generator).candidates():
        recipe = {x: keys[x] for x in keys if x not in fixed and not x.startswith(unused)}
        if recipe not in recipes:
            recipes.append(recipe)
    return recipes


def _synthetic_arms(plan: StudyPlan, starting: Sequence[Arm], baseline: Arm) -> list[list[Arm]]:
    """Put each starting arm on the tuned baseline, and follow it with its cheaper stand-ins."""

    def on_baseline(arm: Arm) -> Arm:
        keys = {**_recipes(plan, arm)[0], **arm.overrides}
        return baseline.with_keys(keys | {"generator": arm.generator, "mG": arm.m_G})

    if _has_listed_sizes(plan) or plan.study.search != "auto":
        return [[on_baseline(arm)] for arm in starting]
    # Sizes are in rising order, so this keeps the largest of each.
    largest = map(on_baseline, {arm.without_size: arm for arm in starting}.values())
    settings = plan.settings_of(baseline)
    if settings.model.learner().caches_features:  # Each further image costs a pass.
        return [
            [arm, *(arm._replace(m_G=1 + arm.m_G // factor) for factor in FEWER_SYNTHETIC_BY)]
            for arm in largest
        ]
    if plan.equal_steps:  # The steps would leave most of a larger pool unseen.
        limit = settings.total_steps(plan.m_S, 0) * settings.batch_size // 2
        return [[arm._replace(m_G=min(arm.m_G, limit))] for arm in largest]
    return [[arm] for arm in largest]


def _variants(plan: StudyPlan, starting: Sequence[Arm], leader: Arm) -> list[Arm]:
    """Return the leader with its generator's next recipe, at smaller sizes, then other recipes."""
    if plan.study.arms != ({},):
        return []
    same_generator = [arm for arm in starting if arm.generator == leader.generator]
    first, *others = _recipes(plan, same_generator[0])
    by_recipe = [leader.without(first).with_keys(recipe) for recipe in others]
    smaller = []
    if not _has_listed_sizes(plan):
        smaller = [leader._replace(m_G=x.m_G) for x in same_generator if x.m_G < leader.m_G]
    return [*by_recipe[:1], *smaller, *by_recipe[1:]][:MAX_VARIANTS]


def _tuned_family(
    plan: StudyPlan, baseline: Arm, arms: Sequence[Arm], results_of: ResultsOf, is_alone: bool
) -> Family:
    settings, fixed = plan.settings_of(baseline), _fixed_keys(plan, baseline)
    data, learner = plan.inputs.images(settings), plan.inputs.learner(settings)
    space = learner.search_space(data, settings.mS or plan.m_S, fixed)
    axes = [hyperparameter_axis(tunable, results_of) for tunable in space.tunables]
    if plan.settings.chooses("augment") and "augment" not in settings.model.fixed_keys():
        height, width, _ = data.train.shape
        may_turn = height == width and learner.plan.mirrors
        axes.insert(0, augmentation_axis(plan.study.augments, fixed, may_turn))
    if learner.caches_features:
        time_fraction = TIME_WITH_CACHED_FEATURES
    else:
        time_fraction = TIME_FOR_THE_ONLY_MODEL if is_alone else TIME_FOR_ONE_OF_SEVERAL_MODELS
    return Family(
        starts=[baseline.with_keys(keys) for keys in space.starts],
        axes=axes,
        arms=partial(_synthetic_arms, plan, arms),
        variants=partial(_variants, plan, arms),
        is_listed=not plan.settings.chooses("model"),
        time_fraction=time_fraction,
    )


def _fixed_family(baseline: Arm, arms: Sequence[Arm]) -> Family:
    return Family([baseline], [], lambda _: [[arm] for arm in arms], is_listed=True)


def families(plan: StudyPlan, results_of: ResultsOf) -> list[Family]:
    """Return a family for each baseline. In a grid, none has anything to tune."""
    baselines = dict.fromkeys(arm.baseline for arm in (*plan.arms, *plan.real_only_arms))
    arms_of = {x: [arm for arm in plan.arms if arm.baseline == x] for x in baselines}
    if plan.study.is_grid:
        return [_fixed_family(x, arms_of[x]) for x in baselines]
    is_alone = len(baselines) == 1
    return [_tuned_family(plan, x, arms_of[x], results_of, is_alone) for x in baselines]
