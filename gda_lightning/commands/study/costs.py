"""A study's time: what it has spent, and what further trials will cost."""

import logging
import math
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import torch

from gda_lightning.classifier.learner import Cost
from gda_lightning.commands.study.plan import StudyPlan
from gda_lightning.commands.study.runners import Attempt, worker_count
from gda_lightning.commands.study.trial import Trial
from gda_lightning.data.splits import Dataset
from gda_lightning.engine import gpus
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.stopwatch import Stopwatch
from gda_lightning.engine.trainers import quiet_lightning
from gda_lightning.generators import Generator
from gda_lightning.generators.sampling import sampling_precision
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import decoding_resolution, open_source
from gda_lightning.run.plan import learner_for, make_plan
from gda_lightning.store.files import digest, read_json
from gda_lightning.store.results import RESULTS, as_json, write_results

T = TypeVar("T")
PLAN_FILE = "plan.json"
HEAD_KEYS = ("penalty", "views")  # They do not change what an image costs.
SECONDS_PER_HEAD_SEARCH = 8
SECONDS_PER_TRIAL = 2  # Each trial also reads its images, measures its samples and draws pictures.


class Budget:
    """The time limit, the timings, and each decision that rested on them, as kept in plan.json.

    A resumed study reads its earlier decisions back, so a busier machine does not change them.

    Args:
        file: Where the state is kept. A dry run has none.
        request: The study's command. Another one keeps only the timings, and gets fresh minutes.
        began: When this command started, by `time.monotonic`.
    """

    def __init__(
        self, file: Path | None, request: str, minutes: float | None, began: float
    ) -> None:
        self.file, self._began = file, began
        self.state: dict[str, Any] = {
            "request": request,
            "minutes": minutes,
            "spent_seconds": 0.0,
            "timings": {},
            "cell_seconds": {},
            "decisions": {},
        }
        stored = read_json(file) if file and file.exists() else {}
        kept = self.state if stored.get("request") == request else ("timings", "cell_seconds")
        self.state |= {name: stored[name] for name in kept if name in stored}
        self._charged_seconds: float = self.state["spent_seconds"]

    @property
    def minutes(self) -> float | None:
        return self.state["minutes"]

    @property
    def seconds_spent(self) -> float:
        return self._charged_seconds + monotonic() - self._began

    @property
    def seconds_left(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes - self.seconds_spent

    def charge(self, seconds: float) -> None:
        """Count time that did not pass on the clock, as a dry run does."""
        self._charged_seconds += seconds

    def remembered(self, section: str, name: str, compute: Callable[[], T]) -> T:
        """Return the stored value, or compute and store it. It must be made of JSON values."""
        if name not in self.state[section]:
            self.state[section][name] = as_json(compute())
            self.save()
        return self.state[section][name]

    def save(self) -> None:
        if self.file:
            write_results(self.file, self.state | {"spent_seconds": round(self.seconds_spent, 1)})


class GeneratorCost(NamedTuple):
    fit_seconds: float = 0.0
    seconds_per_image: float = 0.0
    stored_bytes: int = 0
    bytes_per_image: int = 0


def can_be_timed(settings: RunSettings) -> bool:
    """Say whether the trials' device is here. A login node's CPU says nothing of a GPU's speed."""
    return not settings.trainer.on_gpu or bool(gpus.survey().usable)


@contextmanager
def as_one_worker(settings: RunSettings, data: Dataset, workers: int) -> Iterator[Stopwatch]:
    """Yield a quiet stopwatch that has one worker's cores and a trial's precision."""
    threads, messages = torch.get_num_threads(), logging.getLogger("gda_lightning")
    level, precision = messages.level, make_plan(settings, data).precision
    with tempfile.TemporaryDirectory(prefix="gda-") as folder, quiet_lightning():
        trainer = replace(settings.trainer, devices=1, sync_batchnorm=False, precision=precision)
        torch.set_num_threads(max(1, threads // workers))
        messages.setLevel(logging.ERROR)
        try:
            yield Stopwatch(Ranks(trainer), Path(folder))
        finally:
            torch.set_num_threads(threads)
            messages.setLevel(level)


def time_classifier(settings: RunSettings, data: Dataset, stopwatch: Stopwatch | None) -> Cost:
    return learner_for(settings, make_plan(settings, data)).cost(data, stopwatch)


def time_generator(
    settings: RunSettings, data: Dataset, stopwatch: Stopwatch | None
) -> GeneratorCost:
    """Time a few steps and one batch of samples. The fit of a user's own generator is not timed."""
    source = open_source(settings, data)
    if source is None or not isinstance(source.origin, Generator):
        return GeneratorCost()
    generator = source.origin
    cost = GeneratorCost(
        stored_bytes=sum(tensor.nbytes for tensor in generator.state_dict().values()),
        bytes_per_image=math.prod(generator.task.shape),
    )
    if not stopwatch:
        return cost

    def train(steps: int) -> None:
        arguments = {**generator.settings, "steps": steps}
        generator.create(generator.task, arguments, {}).fit(source.real.train, stopwatch)

    if source.unfitted and generator.kind and "steps" in generator.settings:
        cost = cost._replace(fit_seconds=stopwatch.per_step(train) * generator.settings["steps"])
    generator.to(stopwatch.ranks.device).batch_size_override = settings.trainer.sampling_batch
    with sampling_precision(generator.load(), stopwatch.ranks):
        per_batch = stopwatch.per_call(lambda: generator.sample_batch(0, 0))
    per_image = per_batch / generator.sampling_batch_size
    generator.release()
    return cost._replace(seconds_per_image=per_image)


def _model_key(settings: RunSettings) -> str:
    """Return a key that is equal for models that cost the same."""
    keys = {name: x for name, x in settings.model.as_plain().items() if name not in HEAD_KEYS}
    return f"{settings.model.name} {digest(keys, settings.batch_size, settings.data.size)[:6]}"


def _generator_key(settings: RunSettings) -> str:
    keys = settings.generator.as_plain(), settings.generator_size, decoding_resolution(settings)
    return f"{settings.generator.name} {digest(*keys)[:6]}"


def _images_sampled(trial: Trial) -> int:
    return trial.arm.m_G + min(trial.arm.m_G, trial.settings.monitor.samples)


def _shares_samples(trial: Trial) -> bool:
    """Tell whether the features of the trial's samples are computed once for all trials."""
    shares = trial.settings.generator.parents_of_shared_samples is not None
    return shares and trial.settings.model.learner().caches_features


class CostModel:
    """Estimates what trials will cost: from a few timed steps at first, then from similar trials.

    It assumes that no generator is cached, and that every worker is as fast as this process.

    Attributes:
        measured: The median seconds of each kind of trial that has run.
    """

    def __init__(self, plan: StudyPlan, budget: Budget) -> None:
        self.plan, self.budget = plan, budget
        self.workers = worker_count(plan.settings)
        self.measured: dict[str, float] = budget.state["cell_seconds"]
        self._cached: Counter[str] = Counter()

    def _timed(self, name: str, timer: Callable[..., Any], settings: RunSettings) -> Any:
        def measure() -> Any:
            data = self.plan.inputs.images(settings)
            if not can_be_timed(settings):
                return timer(settings, data, None)
            with as_one_worker(settings, data, self.workers) as stopwatch:
                return timer(settings, data, stopwatch)

        return self.budget.remembered("timings", name, measure)

    def _classifier_cost(self, trial: Trial) -> Cost:
        name = f"classifier {_model_key(trial.settings)}"
        return Cost(**self._timed(name, time_classifier, trial.settings))

    def _generator_cost(self, trial: Trial) -> GeneratorCost:
        if not trial.arm.m_G:
            return GeneratorCost()
        name = _generator_key(trial.settings)
        return GeneratorCost(*self._timed(name, time_generator, trial.settings))

    def _real_only_kind(self, trial: Trial) -> str:
        return f"{_model_key(trial.settings)}, {self.plan.steps_of(trial)} steps"

    def _kind(self, trial: Trial) -> str:
        """Return a key that is equal for trials that cost the same."""
        if not trial.arm.m_G:
            return self._real_only_kind(trial)
        generator = _generator_key(trial.settings)
        return f"{self._real_only_kind(trial)}, {trial.arm.m_G} from {generator}"

    def seconds(self, trial: Trial) -> float:
        if self._kind(trial) in self.measured:
            return self.measured[self._kind(trial)]
        monitor, data = trial.settings.monitor, self.plan.inputs.data
        classifier, generator = self._classifier_cost(trial), self._generator_cost(trial)
        evaluated = 2 * len(data.heldout) + len(data.test)
        evaluated += monitor.evaluations * 3 * monitor.samples
        training = SECONDS_PER_TRIAL + self.plan.steps_of(trial) * classifier.per_step
        training += evaluated * classifier.per_evaluation
        per_sample = generator.seconds_per_image + classifier.per_new_image
        synthesis = generator.fit_seconds + _images_sampled(trial) * per_sample
        if _shares_samples(trial):
            synthesis = (
                SECONDS_PER_HEAD_SEARCH + _images_sampled(trial) * generator.seconds_per_image
            )
        return self.measured.get(self._real_only_kind(trial), training) + synthesis

    def _shared_images(self, trial: Trial) -> Counter[str]:
        """Count the images whose features all trials like this one share, by model and source."""
        settings, folds = trial.settings, self.plan.folds
        if not settings.model.learner().caches_features:
            return Counter()
        # A fold can use only the images whose parents are all among its training images.
        per_parent, model = folds / max(1, folds - 1), _model_key(settings)
        counts = {
            model: sum(map(len, self.plan.inputs.data.splits.values())),
            f"{model}, views": round(getattr(settings.model, "views", 0) * per_parent),
        }
        if _shares_samples(trial):
            spread = per_parent ** (settings.generator.parents_of_shared_samples or 0)
            counts[f"{model}, {_generator_key(settings)}"] = round(_images_sampled(trial) * spread)
        return Counter(counts)

    def wall_seconds(self, trials: Sequence[Trial]) -> float:
        """Estimate the time for all these trials, when each goes to the next free worker."""
        busy, features, cached = [0.0] * self.workers, 0.0, self._cached.copy()
        for trial in trials:
            busy[busy.index(min(busy))] += self.seconds(trial)
            if lacking := self._shared_images(trial) - cached:
                features += lacking.total() * self._classifier_cost(trial).per_new_image
                cached += lacking
        # The workers divide the shared features between them.
        return max(busy) + features / max(1, min(self.workers, len(trials)))

    def disk_bytes(self, trial: Trial) -> int:
        generator, settings = self._generator_cost(trial), trial.settings
        stores_model = not (settings.brief and settings.model.learner().caches_features)
        model = self._classifier_cost(trial).stored_bytes if stores_model else 0
        return model + generator.stored_bytes + _images_sampled(trial) * generator.bytes_per_image

    def record(self, trials: Sequence[Trial], attempts: Mapping[Path, Attempt]) -> None:
        """Correct the estimates by the time that these trials took."""
        times: dict[str, list[float]] = {}
        finished = [x for x in trials if x.folder in attempts and not attempts[x.folder].error]
        for trial in finished:
            if self._shared_images(trial) - self._cached:  # Later trials will not pay for those.
                continue
            seconds = attempts[trial.folder].seconds
            # The first trials also waited for their workers' imports.
            if not self.measured and not self._cached:
                stages = read_json(trial.folder / RESULTS)["seconds"]
                seconds = min(seconds, SECONDS_PER_TRIAL + sum(stages.values()))
            times.setdefault(self._kind(trial), []).append(seconds)
        self.measured |= {kind: round(median(seconds), 2) for kind, seconds in times.items()}
        self.record_cached_features(finished)

    def record_cached_features(self, trials: Sequence[Trial]) -> None:
        """Note that these trials have run, so that their models' features are in the cache."""
        for trial in trials:
            self._cached |= self._shared_images(trial)
