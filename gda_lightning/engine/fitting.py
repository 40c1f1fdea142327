"""One way to fit any LightningModule: seeded per step, watched, and resumable."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.loggers import Logger

from gda_lightning.engine.accumulating import Accumulating
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.hardware import unusable_gpus_hidden
from gda_lightning.engine.loggers import MetricsCsv
from gda_lightning.engine.memory import halve, memory_advice
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.seeding import derive_seed
from gda_lightning.engine.signals import DeferredSignals, exit_for_signal
from gda_lightning.errors import RunError
from gda_lightning.store.files import FORMAT, atomic, check_format, intact, remove_drafts

log = logging.getLogger(__name__)
STEPS_BETWEEN_LOSS_CHECKS = 50
STEPS_BETWEEN_SIGNAL_CHECKS = 10
FINAL_CHECKPOINT = Path("checkpoints", "final.ckpt")


@contextmanager
def seeded(seed: int, *purpose: str | int) -> Iterator[None]:
    """Seed torch's CPU stream for the block, such as for initial weights, then restore it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, *purpose))
        yield


class Batches(Protocol):
    """A data module that knows how long a pass takes, as `GDADataModule` does."""

    batch_size: int

    @property
    def batches_per_pass(self) -> int: ...


@runtime_checkable
class Monitor(Protocol):
    """A callback that can also measure a module that is not being trained."""

    def measure(self, trainer: Trainer, module: LightningModule) -> None: ...


class _Stopped(Exception):
    """Leaves the Trainer, which would turn a signal into an exit status of its own."""


class _Supervisor(Callback):
    """Seeds each step, checks the loss, saves checkpoints and stops on a signal.

    It counts batches itself, because a second optimiser doubles Lightning's `global_step`.
    """

    def __init__(
        self, session: "Session", name: str, total: int, metrics: MetricsCsv, keeps_final: bool
    ) -> None:
        self.session, self.name, self.total, self.metrics = session, name, total, metrics
        self.keeps_final = keeps_final
        self.step = self.first_step = 0
        self.signal = DeferredSignals()

    def state_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "step": self.step, "name": self.name}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict["format"], self.session.folder)
        self.step = self.first_step = state_dict["step"]
        self.metrics.resume(self.step)
        log.info("%s: resuming from step %d.", self.name, self.step)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = progress_bar(self.name, self.total, "steps", self.step)
        self.signal.start()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Each rank gets its own noise, and a resumed run the noise that it would have had.
        seed = derive_seed(self.session.seed, self.name, trainer.global_rank, self.step)
        torch.default_generator.manual_seed(seed)
        if pl_module.device.type != "cpu":
            torch.get_device_module(pl_module.device).manual_seed(seed)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self.step += 1
        self.bar.update()
        every = self.session.checkpoint_every
        # After the last step a signal waits until the final checkpoint has been written.
        stopping = self._agreed_signal() if self.step < self.total else 0
        saving = bool(stopping or (every and self.step % every == 0)) and self.step < self.total
        if saving or self.step % STEPS_BETWEEN_LOSS_CHECKS == 0 or self.step == self.total:
            loss = outputs["loss"].detach()
            if not loss.isfinite():
                raise RunError(
                    f"{self.name}: the loss is {loss.item()} at step {self.step}. Lower the "
                    "learning rate (optim.lr or generator.lr), or use trainer.precision=32."
                )
            self.bar.set_postfix_str(f"loss {loss.item():.3g}", refresh=False)
        if saving:
            self._save(trainer)
        if stopping:
            self.bar.close()
            self.session.ranks.barrier()  # A launcher kills rank 0 once another rank exits.
            raise _Stopped(stopping)

    def _agreed_signal(self) -> int:
        """Return the signal that any rank has received, or 0, so that all stop at the same step."""
        ranks = self.session.ranks
        # Asking the other ranks waits for the GPU, so do it when reading the loss waits anyway.
        every = STEPS_BETWEEN_LOSS_CHECKS if ranks.settings.on_gpu else STEPS_BETWEEN_SIGNAL_CHECKS
        if ranks.world_size > 1 and self.step % every:
            return 0
        return max(ranks.gather(self.signal.number))

    def _save(self, trainer: Trainer) -> None:
        self.metrics.finalize("running")
        _, last, previous = self.session.checkpoints
        if not trainer.is_global_zero:
            trainer.save_checkpoint(last)  # Takes part, but writes nothing.
            return
        with atomic(last) as temporary:
            trainer.save_checkpoint(temporary)
            if last.exists():
                last.replace(previous)

    def save_final(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Keep the finished weights, so that a stop before they are stored repeats no step."""
        self.bar.close()
        ranks, file = self.session.ranks, self.session.checkpoints[0]
        if self.keeps_final or max(ranks.gather(self.signal.number)):
            self.metrics.finalize("running")
            with atomic(file) if ranks.leads else nullcontext(file) as temporary:
                trainer.save_checkpoint(temporary)


def _belongs_to(checkpoint: Path, name: str) -> bool:
    """Tell the fits of one session apart, such as a generator's two stages."""
    stored = torch.load(checkpoint, "cpu", weights_only=True, mmap=True)
    return stored["callbacks"][_Supervisor.__qualname__].get("name", name) == name


@dataclass(frozen=True)
class Session:
    """Where and how something is fitted: `folder` gets its metrics.csv and its checkpoint."""

    ranks: Ranks
    folder: Path
    seed: int = 0
    checkpoint_every: int | None = None
    loggers: Sequence[Logger] = ()

    @property
    def checkpoints(self) -> list[Path]:
        """The checkpoint files, newest first. An older one stands in if a newer one is damaged."""
        final = self.folder / FINAL_CHECKPOINT
        return [final, final.with_stem("last"), final.with_stem("previous")]

    def remove_checkpoints(self) -> None:
        """Call it on rank 0, once what was fitted has been stored."""
        shutil.rmtree(self.checkpoints[0].parent, ignore_errors=True)

    def _resume_from(self, name: str) -> Path | None:
        for file in self.checkpoints:
            if self.ranks.leads:
                remove_drafts(file)
            if self.ranks.share(self.ranks.leads and intact(file) and _belongs_to(file, name)):
                self.ranks.distribute(file)
                return file
        return None

    def append_metrics(self, values: dict[str, float], step: int) -> None:
        """Log what was measured after `fit` ended at `step`."""
        metrics = MetricsCsv(self.folder / "metrics.csv")
        metrics.resume(step)
        for logger in (metrics, *self.loggers):
            logger.log_metrics(values, step)
        metrics.finalize("success")

    def _measure(
        self, trainer: Trainer, module: LightningModule, callbacks: Sequence[Callback]
    ) -> None:
        module.to(self.ranks.device)
        for callback in callbacks:
            if isinstance(callback, Monitor):
                callback.measure(trainer, module)
        for logger in trainer.loggers:
            logger.finalize("success")

    def measure(
        self, module: LightningModule, data: LightningDataModule, callbacks: Sequence[Callback]
    ) -> None:
        """Have the monitors among `callbacks` measure a module that needs no training steps."""
        metrics = MetricsCsv(self.folder / "metrics.csv")
        trainer = self.ranks.trainer(logger=[metrics, *self.loggers])
        trainer.datamodule, data.trainer = data, trainer  # type: ignore[attr-defined]
        trainer.precision_plugin.convert_module(module)
        self._measure(trainer, module, callbacks)

    def _split_batches(self, module: LightningModule, data: Batches, for_generator: bool) -> str:
        """Give the module its micro batch. Returns the advice for when memory runs out."""
        key = "generator_micro_batch" if for_generator else "micro_batch"
        most, share = getattr(self.ranks.settings, key), data.batch_size // self.ranks.world_size
        if isinstance(module, Accumulating):
            module.micro_batch = most or module.micro_batch
            return halve(f"trainer.{key}", min(most or share, share), least=2)
        if most:
            log.warning("%s does not use trainer.%s.", type(module).__name__, key)
        return f"Lower {'generator.' * for_generator}batch_size, or raise trainer.devices."

    def fit(
        self,
        module: LightningModule,
        data: Batches,
        name: str,
        epochs: int = 1,
        callbacks: Sequence[Callback] = (),
        for_generator: bool = True,
    ) -> int:
        """Train for `epochs` passes of `data`. Returns the step that it resumed from, or 0."""
        metrics = MetricsCsv(self.folder / "metrics.csv")
        total = epochs * data.batches_per_pass
        # A user's own session without checkpoints may fit one generator after another.
        keeps_final = self.checkpoint_every is not None or not for_generator
        supervisor = _Supervisor(self, name, total, metrics, keeps_final)
        trainer = self.ranks.trainer(
            for_generator,
            several_optimizers=not module.automatic_optimization,
            max_epochs=epochs,
            logger=[metrics, *self.loggers],
            # A step's checkpoint follows its measurements, and the final one precedes them.
            callbacks=[LambdaCallback(on_train_end=supervisor.save_final), *callbacks, supervisor],
            default_root_dir=self.folder,
        )
        resume_from = self._resume_from(name)
        try:
            with (
                torch.random.fork_rng(devices=[]),
                unusable_gpus_hidden(),
                memory_advice(name, self._split_batches(module, data, for_generator)),
            ):
                datamodule = cast(LightningDataModule, data)
                trainer.fit(module, datamodule=datamodule, ckpt_path=resume_from, weights_only=True)
                if supervisor.first_step == total:  # Lightning had nothing to do, and ran no hooks.
                    self._measure(trainer, module, callbacks)
        except _Stopped as stopped:
            log.info("%s: stopped at step %d. The same command continues.", name, supervisor.step)
            exit_for_signal(stopped.args[0])
        finally:
            supervisor.signal.end()
        if number := max(self.ranks.gather(supervisor.signal.number)):
            exit_for_signal(number)
        return supervisor.first_step
