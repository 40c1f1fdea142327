"""What a study's results.json holds. Its field names are stored, so `cells` means the trials."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gda_lightning.commands.study.amounts import Amount
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import Interval, ToSettle
from gda_lightning.commands.study.more_labels import MoreLabels
from gda_lightning.commands.study.search_space import Reason
from gda_lightning.commands.study.table2 import Curve
from gda_lightning.commands.study.trial import Trial
from gda_lightning.metrics.scores import Scores
from gda_lightning.store.results import IF_ANY, INLINE


@dataclass(frozen=True)
class ArmName:
    generator: str
    m_G: int
    model: str
    augment: str
    overrides: dict[str, Any] = field(metadata=IF_ANY)

    @classmethod
    def of(cls, arm: Arm) -> "ArmName":
        return cls(arm.generator, arm.m_G, arm.model, arm.augment, arm.overrides)


@dataclass(frozen=True)
class TrialName:
    arm: ArmName = field(metadata=INLINE)
    seed: int
    run: str  # This is the trial's folder, relative to the study's.

    @classmethod
    def of(cls, trial: Trial) -> "TrialName":
        run = Path(*trial.folder.parts[-2:]).as_posix()
        return cls(ArmName.of(trial.arm), trial.settings.seed, run)


@dataclass(frozen=True)
class TrialRow:
    """A finished trial. `scores` has fields such as validation_accuracy and test_accuracy."""

    trial: TrialName = field(metadata=INLINE)
    steps: int
    scores: dict[str, float] = field(metadata=INLINE)
    gap: float
    divergence: float | None
    mixed: float | None
    bound_total: float
    bound_label: str
    bound_vacuous: bool
    copy_rate: float | None
    seconds: float


@dataclass(frozen=True)
class ArmRow:
    """An arm's trials, summed up.

    Attributes:
        seeds: The number of its repeats.
        run: The folder of its first trial.
        means: The mean of each figure over its trials, and the `_sd` of each score.
        gain: Its validation gain over the best baseline with the same model and given keys.
    """

    arm: ArmName = field(metadata=INLINE)
    seeds: int
    steps: int
    run: str
    means: dict[str, float | None] = field(metadata=INLINE)
    bound_label: str
    bound_vacuous: bool
    gain: Interval = field(metadata=INLINE)


@dataclass(frozen=True)
class Recommendation:
    """The chosen arm, and how its trials compare with the best baseline's on the test images.

    Attributes:
        scores: Fields such as test_accuracy and baseline_test_accuracy.
        run: The folder of the classifier that is handed over.
        command: The command line that trains that classifier.
    """

    arm: ArmName = field(metadata=INLINE)
    gain: Interval = field(metadata=INLINE)
    scores: dict[str, float] = field(metadata=INLINE)
    run: str
    command: str


@dataclass(frozen=True)
class PerClass:
    """For each class, the chosen arm's validation recall and the gain in it that `arm` gives."""

    arm: ArmName = field(metadata=INLINE)
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class Failure:
    trial: TrialName = field(metadata=INLINE)
    error: str | None


@dataclass(frozen=True)
class StudyCost:
    """What all trials took. `full_grid_steps` is what every repeat of every arm would take."""

    steps: int
    full_grid_steps: int
    seconds: float


@dataclass(frozen=True)
class TriedBaseline:
    """A baseline, its validation score, and the leading synthetic arm's gain over it."""

    arm: ArmName = field(metadata=INLINE)
    lr: float | None
    weight_decay: float | None
    penalty: float | None
    steps: int
    seeds: int
    score: float
    leaders_gain: Interval = field(metadata=INLINE)


@dataclass(frozen=True)
class Baselines:
    best: TriedBaseline
    tried: list[TriedBaseline]


@dataclass(frozen=True)
class Validation:
    folds: int
    repeats: int
    images: int
    groups: int | None


@dataclass(frozen=True)
class Deployed:
    """The classifier that is handed over. `score` is its test metric, with a 95% interval.

    Attributes:
        real_fraction: The real images' fraction of its loss, if it chose that itself.
        reduced: The keys that a lack of time lowered, with their values.
        operating: Its operating point, as in a run's results.
    """

    trial: TrialName = field(metadata=INLINE)
    network: str
    how_trained: str
    images: int
    steps: int
    score: float
    score_low: float
    score_high: float
    test: Scores
    real_fraction: float | None
    reduced: dict[str, Any]
    operating: dict[str, Any] | None


@dataclass(frozen=True)
class LeftOut:
    """Work that the study did not do. People read `what` and `why`, and code reads the rest.

    Attributes:
        cause: One of "time", "behind", "unusable" and "failed".
        model: The model that the work would have used, if it concerns one.
        generator: The generator that it would have used, if any.
    """

    what: str
    why: str
    cause: str
    model: str | None = None
    generator: str | None = None

    @classmethod
    def of(cls, arm: Arm, reason: Reason, part: str | None = None) -> "LeftOut":
        """Describe an arm that never ran, or the `part` of its work that was left undone."""
        what = f"{part} of {arm.as_typed}" if part else arm.as_typed
        return cls(what, reason.text, reason.cause, arm.model, arm.generator if arm.m_G else None)


@dataclass(frozen=True)
class Time:
    planned_minutes: float | None
    minutes: float


@dataclass(frozen=True)
class StudyResults:
    """A finished study. The fields that rest on the verdict are None if there is none.

    Attributes:
        metric: The metric of all gains and of the verdict.
        recall: The recall at which that metric is taken, if it is the specificity.
        study: The `study.*` keys, with the seeds and folds that were used.
        leader: The synthetic arm that was chosen, or else the one that came nearest.
        validation_gain: The leader's gain over the best baseline.
        test_gain: The same gain on the test images, whatever the verdict.
        overall_gain: The same gain on both together, which the verdict rests on.
        rules_out: The upper end of that one's interval.
        tried_outside_information: Whether any arm's generator knew more than the labelled images.
    """

    data: str
    classes: list[str]
    m_S: int
    metric: str
    recall: float | None
    study: dict[str, Any]
    arms_tried: int
    test_halved: bool
    images: dict[str, int]
    arms: list[ArmRow]
    cells: list[TrialRow]
    warnings: list[str]
    verdict: str | None
    recommendation: Recommendation | None
    to_settle: ToSettle | None
    per_class: PerClass | None
    failed: list[Failure]
    cost: StudyCost
    command: str
    versions: dict[str, str]
    validation: Validation
    baseline: Baselines | None
    leader: ArmName | None
    validation_gain: Interval | None
    rules_out: float | None
    test_gain: Interval | None
    overall_gain: Interval | None
    tried_outside_information: bool
    amounts: list[Amount]
    deployed: Deployed | None
    more_labels: MoreLabels | None
    efficient_size: dict[str, Any] | None
    left_out: list[LeftOut]
    time: Time
    table2: list[Curve]
    screening: tuple[()] = ()  # It is always empty, and stays because no field is ever removed.


@dataclass(frozen=True)
class PlannedTrial:
    trial: TrialName = field(metadata=INLINE)
    steps: int
    finished: bool


@dataclass(frozen=True)
class Forecast:
    """What a dry run returns. `estimated_seconds` is None if the trials' GPU is not here."""

    cells: list[PlannedTrial]
    workers: int
    estimated_seconds: float | None
    estimated_bytes: int
    protocol: str
    left_out: list[LeftOut]
    dry_run: bool = True
