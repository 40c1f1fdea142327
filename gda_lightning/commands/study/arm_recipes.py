"""The synthetic arms that a study puts on a tuned baseline, and the ways it improves them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gda_lightning.classifier.learner import SearchSpace
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.config import FINISH_ON_REAL
from gda_lightning.commands.study.plan import StudyPlan
from gda_lightning.commands.study.search_space import Axis
from gda_lightning.config.command import Overrides
from gda_lightning.generators.config import GeneratorSettings

FEWER_SYNTHETIC_BY = (2, 4)
MAX_VARIANTS = 2  # Each costs some power, since the intervals allow for every arm.
REAL_FRACTIONS = (0.05, 0.1, 0.25, 0.5, 0.75)
LONGER_BY = (4, 3, 2)
WEIGHT_DECAY = "optim.weight_decay"


def _neighbouring_fractions(fraction: float | None) -> list[float]:
    below = [x for x in REAL_FRACTIONS if x < (fraction or 0)]
    above = [x for x in REAL_FRACTIONS[1:] if x > (fraction or 0)]
    return below[-1:] + above[:1]


@dataclass(frozen=True)
class ArmRecipes:
    """The synthetic side of one family. Nothing here changes a key that the user gave.

    Attributes:
        starting: The family's arms as the keys ask for them, by rising m_G.
        space: What the family's learner may tune.
    """

    plan: StudyPlan
    starting: Sequence[Arm]
    space: SearchSpace

    def _generator(self, arm: Arm) -> GeneratorSettings:
        return self.plan.settings_of(arm).generator

    def _caches_features(self, arm: Arm) -> bool:
        return self.plan.settings_of(arm).model.learner().caches_features

    def shares_samples(self, arm: Arm) -> bool:
        return self._generator(arm).parents_of_shared_samples is not None

    def _as_typed(self, arm: Arm) -> Arm:
        return next(x for x in self.starting if x.generator == arm.generator)

    def _fixed_keys(self, arm: Arm) -> set[str]:
        return self.plan.fixed_keys(self._as_typed(arm))

    @property
    def _has_listed_sizes(self) -> bool:
        study = self.plan.study
        return study.mG is not None or any("mG" in keys for keys in study.arms)

    def _recipes(self, arm: Arm) -> list[Overrides]:
        """Return the sets of keys that the arm's generator suggests, as far as they are open."""
        settings, fixed = self.plan.settings_of(arm), self.plan.fixed_keys(arm)
        unused = tuple(settings.model.fixed_keys())
        if not settings.total_steps(1, 0):  # Without steps there are no batches to mix.
            unused += ("real_fraction",)
        is_uneven = self.plan.inputs.learner(settings).plan.weighs_classes
        top_up = {"balance": "both"} if is_uneven and not self.shares_samples(arm) else {}
        recipes: list[Overrides] = []
        for keys in (top_up | keys for keys in type(settings.generator).candidates()):
            recipe = {x: keys[x] for x in keys if x not in fixed and not x.startswith(unused)}
            if recipe not in recipes:
                recipes.append(recipe)
        return recipes

    def _on_baseline(self, arm: Arm, baseline: Arm) -> Arm:
        keys = {**self._recipes(arm)[0], **arm.overrides}
        if self._generator(arm).adds_information:
            # With more information, the baseline's regularisation is likely to be too strong.
            for tunable in self.space.tunables:
                if tunable.chosen_by_runs:
                    baseline = baseline.without([tunable.key])
                elif tunable.key == WEIGHT_DECAY:
                    tuned = baseline.overrides[WEIGHT_DECAY]
                    keys[WEIGHT_DECAY] = min(tuned, *tunable.neighbours(tuned))
        return baseline.with_keys(keys | {"generator": arm.generator, "mG": arm.m_G})

    def _with_stand_ins(self, starting: Sequence[Arm], baseline: Arm) -> list[list[Arm]]:
        """Put each arm on the tuned baseline, and follow it with its cheaper stand-ins."""
        plan, settings = self.plan, self.plan.settings_of(baseline)
        if self._has_listed_sizes or plan.study.search != "auto":
            return [[self._on_baseline(arm, baseline)] for arm in starting]
        options = []
        for largest in {arm.without_size: arm for arm in starting}.values():
            arm = self._on_baseline(largest, baseline)
            if self._caches_features(baseline):  # Each further image costs a pass.
                sizes = [arm.m_G, *(-(-arm.m_G // factor) for factor in FEWER_SYNTHETIC_BY)]
            elif plan.equal_steps:  # The steps would leave most of a larger pool unseen.
                shown = settings.total_steps(plan.m_S, 0) * settings.batch_size
                is_free = plan.inputs.supply(arm).pool_size
                sizes = [min(arm.m_G, shown if is_free else shown // 2)]
            else:
                sizes = [arm.m_G]
            options.append([arm._replace(m_G=size) for size in sizes])
        return options

    def _fallbacks(self) -> list[Arm]:
        """Return the arms that can wait, since they add no information and others do."""
        own = [arm for arm in self.starting if not self._generator(arm).adds_information]
        is_open = self.plan.settings.chooses("generator") and self.plan.study.search == "auto"
        return own if is_open and len(own) < len(self.starting) else []

    def first_arms(self, baseline: Arm) -> list[list[Arm]]:
        first = [arm for arm in self.starting if arm not in self._fallbacks()]
        first.sort(key=lambda arm: not self._generator(arm).adds_information)
        return self._with_stand_ins(first, baseline)

    def fallback_arms(self, baseline: Arm) -> list[list[Arm]]:
        return self._with_stand_ins(self._fallbacks(), baseline)

    def controls(self, arm: Arm) -> list[Arm]:
        """Give a frozen baseline as many augmented views as the arm has pasted images."""
        is_made_of_real_images = self._generator(arm).parents_of_shared_samples
        is_open = self._caches_features(arm) and "model.views" not in self._fixed_keys(arm)
        if not (is_made_of_real_images and is_open):
            return []
        return [arm.baseline.with_keys({"model.views": arm.m_G})]

    def variants(self, leader: Arm) -> list[Arm]:
        """Return the leader with its generator's next recipe, at smaller sizes, then the rest."""
        if self.plan.study.arms != ({},):
            return []
        first, *others = self._recipes(self._as_typed(leader))
        by_recipe = [leader.without(first).with_keys(recipe) for recipe in others]
        smaller = []
        if not self._has_listed_sizes:
            sizes = [arm.m_G for arm in self.starting if arm.generator == leader.generator]
            smaller = [leader._replace(m_G=size) for size in sizes[:-1] if size < leader.m_G]
        return [*by_recipe[:1], *smaller, *by_recipe[1:]][:MAX_VARIANTS]

    def axes(self, leader: Arm) -> list[Axis]:
        """Return the axes of an arm that trains by steps. A frozen head tunes itself."""
        if self._caches_features(leader) or self.plan.study.arms != ({},):
            return []
        neighbours: dict[str, Callable[..., list[float]]] = {
            "real_fraction": _neighbouring_fractions,
            **{x.key: x.neighbours for x in self.space.tunables if x.key == WEIGHT_DECAY},
            "finish_on_real": lambda fraction: [0.0 if fraction else FINISH_ON_REAL],
        }

        def axis(key: str) -> Axis:
            def arms_beside(arm: Arm) -> list[Arm]:
                values = neighbours[key](self.plan.keys_of(arm).get(key))
                without = arm.without([key])
                usual = self.plan.keys_of(without).get(key)
                return [without if x == usual else arm.with_keys({key: x}) for x in values]

            return arms_beside

        return [axis(key) for key in neighbours if key not in self._fixed_keys(leader)]

    def longer(self, leader: Arm, baseline: Arm) -> list[list[Arm]]:
        """Return the two with several times the steps, if the arm's images can fill those."""
        plan, fixed = self.plan, self._fixed_keys(leader)
        steps = plan.settings_of(leader).total_steps(plan.m_S, 0)
        is_open = steps and plan.equal_steps and not fixed & {"steps", "epochs"}
        if not is_open or not self._generator(leader).adds_information:
            return []

        def lengthened(arm: Arm, factor: int) -> Arm:
            keys: dict[str, float] = {"steps": factor * steps}
            if WEIGHT_DECAY in arm.overrides and WEIGHT_DECAY not in fixed:
                # The best weight decay falls with the steps, though less than in proportion.
                keys[WEIGHT_DECAY] = float(f"{arm.overrides[WEIGHT_DECAY] / factor**0.5:.2g}")
            if arm.m_G and not self._has_listed_sizes:
                keys["mG"] = min(factor * arm.m_G, plan.inputs.supply(arm).pool_size or arm.m_G)
            return arm.with_keys(keys)

        return [[lengthened(leader, x), lengthened(baseline, x)] for x in LONGER_BY]
