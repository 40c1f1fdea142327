"""What makes two runs the same. It names default folders and cells, and guards resuming."""

from collections.abc import Mapping
from typing import Any

from gda_lightning.config.keys import FROM_FILE, Key, Settings, flatten, plain

# These count whatever their value, as they did when format 1 named its folders. Any other key
# counts only away from its earlier value, so a new key renames nothing. Never change this list.
FORMAT_1_KEYS = frozenset(
    """mS mG steps epochs batch_size real_fraction finish_on_real seed model.library model.width
    generator.source data.path data.skip_unreadable data.size data.validation data.flip
    data.subset_seed optim.lr optim.momentum optim.weight_decay optim.warmup optim.cycles
    optim.per_epoch monitor.evaluations monitor.samples monitor.delta stability.swaps
    quality.features quality.samples labelling.steps labelling.confidence labelling.candidates
    trainer.accelerator trainer.devices trainer.num_nodes trainer.precision trainer.sync_batchnorm
    route certify.delta certify.prior_share certify.prior_widths certify.stochastic_blocks
    certify.steps certify.draws certify.declare certify.task certify.classes certify.epsilon
    certify.lengthen d gamma trials sigma labels loss method""".split()  # noqa: SIM905
)


def _counted(values: Mapping[str, Any], keys: Mapping[str, Key]) -> dict[str, Any]:
    """By dotted name, without what cannot affect the results."""
    found = {}
    for name, value in flatten(values):
        key = keys.get(name) or keys.get(name.partition(".")[0])
        if not key or (key.affects_results and value != {}):
            found["augment" if name == "augment.name" else name] = value
    return found


def earlier_values(settings: Settings) -> dict[str, Any]:
    """What a run stored before each later key existed amounts to."""
    return {
        name: plain(key.earlier)
        for name, key in settings.declared().items()
        if name not in FORMAT_1_KEYS and key.earlier is not FROM_FILE and key.affects_results
    }


def identity(settings: Settings) -> dict[str, Any]:
    values, earlier = _counted(settings.as_plain(), settings.declared()), earlier_values(settings)
    return {name: x for name, x in values.items() if name not in earlier or x != earlier[name]}


def identity_of_part(settings: Settings, name: str) -> Any:
    """Of one key, or of one section as a mapping."""
    values, prefix = identity(settings), f"{name}."
    inside = {x.removeprefix(prefix): value for x, value in values.items() if x.startswith(prefix)}
    return {**inside, "name": values[name]} if inside and name in values else inside or values[name]


def differences(stored: Mapping[str, Any], settings: Settings) -> dict[str, tuple[Any, Any]]:
    """The stored and the wanted value of each key in which the two runs differ."""
    old = earlier_values(settings) | _counted(stored, settings.declared())
    new = _counted(settings.as_plain(), settings.declared())
    # A study may gain or drop a generator's keys. Lightning's arguments count when either has them.
    compared = [
        name for name in new | old if name.startswith("trainer.") or name in new.keys() & old
    ]
    return {
        name: (old.get(name), new.get(name)) for name in compared if old.get(name) != new.get(name)
    }
