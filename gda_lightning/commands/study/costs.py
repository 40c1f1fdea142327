"""What cells will cost: from timed steps at first, and then from cells like them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from gda_lightning.classifier.learner import Cost
from gda_lightning.commands.study.budget import Budget
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.materials import Materials
from gda_lightning.commands.study.plan import Plan
from gda_lightning.commands.study.runners import Attempt, worker_count
from gda_lightning.commands.study.timing import (
    as_one_worker,
    can_be_timed,
    classifier_costs,
    generator_costs,
)
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import decoding_resolution
from gda_lightning.store.files import digest, read_json
from gda_lightning.store.results import RESULTS

SECONDS_PER_CELL = 2  # for reading its images, its quality figures and its pictures


def _model_name(own: RunSettings) -> str:
    keys = {name: x for name, x in own.model.as_plain().items() if name != "penalty"}
    return f"{own.model.name} {digest(keys, own.batch_size, own.data.size)[:6]}"


def _generator_name(own: RunSettings) -> str:
    keys = own.generator.as_plain(), own.generator_size, decoding_resolution(own)
    return f"{own.generator.name} {digest(*keys)[:6]}"


class Costs:
    """Estimates. They take no generator to be cached, and every worker to be as fast as this."""

    def __init__(self, plan: Plan, materials: Materials, budget: Budget) -> None:
        self.plan, self.materials, self.budget = plan, materials, budget
        self.workers = worker_count(plan.settings)
        self.measured: dict[str, float] = budget.state["cell_seconds"]

    def _timed(self, name: str, costs: Callable[..., Any], own: RunSettings) -> Any:
        def work() -> Any:
            data = self.materials.images(own)
            if not can_be_timed(own):
                return costs(own, data, None)
            with as_one_worker(own, data, self.workers) as watch:
                return costs(own, data, watch)

        return self.budget.remembered("timings", name, work)

    def _classifier(self, cell: Cell) -> Cost:
        name = f"classifier {_model_name(cell.settings)}"
        return Cost(**self._timed(name, classifier_costs, cell.settings))

    def _generator(self, cell: Cell) -> tuple[float, float, int, int]:
        if not cell.arm.m_G:
            return 0.0, 0.0, 0, 0
        return self._timed(_generator_name(cell.settings), generator_costs, cell.settings)

    def _kinds(self, cell: Cell) -> tuple[str, str]:
        """Of the cells that cost as its real-only training does, and as it does."""
        real_only = f"{_model_name(cell.settings)}, {self.plan.steps_of(cell)} steps"
        synthetic = f", {cell.arm.m_G} from {_generator_name(cell.settings)}"
        return real_only, real_only + synthetic * bool(cell.arm.m_G)

    def _sampled(self, cell: Cell) -> int:
        return cell.arm.m_G + min(cell.arm.m_G, cell.settings.monitor.samples)

    def seconds(self, cell: Cell) -> float:
        real_only, kind = self._kinds(cell)
        if kind in self.measured:
            return self.measured[kind]
        own, data = cell.settings, self.materials.data
        cost, (fit, per_sample, _, _) = self._classifier(cell), self._generator(cell)
        evaluated = 2 * len(data.heldout) + len(data.test)
        evaluated += own.monitor.evaluations * 3 * own.monitor.samples
        timed = SECONDS_PER_CELL + self.plan.steps_of(cell) * cost.per_step
        timed += evaluated * cost.per_evaluation
        synthetic = fit + self._sampled(cell) * (per_sample + cost.per_new_image)
        return self.measured.get(real_only, timed) + synthetic

    def _lacks_features(self, cell: Cell) -> bool:
        own = cell.settings
        return own.model.learner().caches_features and _model_name(own) not in self.measured

    def wall_seconds(self, cells: Sequence[Cell]) -> float:
        """Each goes to the next free worker. They share the real images' features between them."""
        images = sum(map(len, self.materials.data.splits.values()))
        lacking = {_model_name(x.settings): x for x in cells if self._lacks_features(x)}
        busy = [0.0] * self.workers
        for cell in cells:
            busy[busy.index(min(busy))] += self.seconds(cell)
        features = sum(images * self._classifier(cell).per_new_image for cell in lacking.values())
        return max(busy) + features / max(1, min(self.workers, len(cells)))

    def bytes(self, cell: Cell) -> int:
        _, _, weights, per_image = self._generator(cell)
        stores_model = not (cell.settings.brief and cell.settings.model.learner().caches_features)
        model = self._classifier(cell).stored_bytes if stores_model else 0
        return model + weights + self._sampled(cell) * per_image

    def learn(self, cells: Sequence[Cell], attempts: Mapping[Path, Attempt]) -> None:
        times: dict[str, list[float]] = {}
        ran = [x for x in cells if x.folder in attempts and not attempts[x.folder].error]
        for cell in (x for x in ran if not self._lacks_features(x)):
            seconds = attempts[cell.folder].seconds
            if not self.measured:  # The first cells also waited for their workers' imports.
                stages = read_json(cell.folder / RESULTS)["seconds"]
                seconds = min(seconds, SECONDS_PER_CELL + sum(stages.values()))
            times.setdefault(self._kinds(cell)[1], []).append(seconds)
        self.measured |= {kind: round(median(x), 2) for kind, x in times.items()}
        self.note_features(ran)

    def note_features(self, cells: Sequence[Cell]) -> None:
        """These have run, so their models' features are in the cache."""
        self.measured |= {_model_name(x.settings): 0.0 for x in cells if self._lacks_features(x)}
