"""A study's search space: for each model, the baselines and synthetic arms that it may try."""

from collections.abc import Callable, Collection, Sequence

from gda_lightning.classifier.learner import Results, Tunable
from gda_lightning.commands.study.arm_recipes import ArmRecipes
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.plan import StudyPlan
from gda_lightning.commands.study.search_space import TIME_FOR_FIRST_ARMS, Axis, Family
from gda_lightning.config.command import Overrides

ResultsOf = Callable[[Arm], Sequence[Results]]  # It gives the results of an arm's finished trials.
# A model's first baseline may take this fraction of the time that is left.
TIME_WITH_CACHED_FEATURES = 0.55  # Its later trials then cost little.
TIME_FOR_ONE_OF_SEVERAL_MODELS = 0.13
TIME_FOR_THE_ONLY_MODEL = 0.08  # Tuning it and repeating an arm take about twelve times as long.
TIME_FOR_SHARED_FEATURES = 0.8  # This is for the first arms, where all trials share their samples.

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


def _tuned_family(
    plan: StudyPlan, baseline: Arm, arms: Sequence[Arm], results_of: ResultsOf, is_alone: bool
) -> Family:
    settings, fixed = plan.settings_of(baseline), plan.fixed_keys(baseline)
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
    recipes = ArmRecipes(plan, arms, space)
    shares_features = learner.caches_features and any(map(recipes.shares_samples, arms))
    return Family(
        starts=[baseline.with_keys(keys) for keys in space.starts],
        axes=axes,
        arms=recipes.first_arms,
        fallback_arms=recipes.fallback_arms,
        controls=recipes.controls,
        variants=recipes.variants,
        arm_axes=recipes.axes,
        longer=recipes.longer,
        is_listed=not plan.settings.chooses("model"),
        time_fraction=time_fraction,
        time_for_arms=TIME_FOR_SHARED_FEATURES if shares_features else TIME_FOR_FIRST_ARMS,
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
