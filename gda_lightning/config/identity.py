"""What makes two runs the same. It names default folders, and guards resuming."""

from collections.abc import Mapping
from typing import Any

from gda_lightning.config.keys import FROM_FILE, Key, Settings, flatten, plain

Differences = dict[str, tuple[Any, Any]]  # The stored and the wanted value of each key.


def _affecting_results(values: Mapping[str, Any], keys: Mapping[str, Key]) -> dict[str, Any]:
    """Flatten nested values, and drop those that cannot change the results."""
    found = {}
    for name, value in flatten(values):
        key = keys.get(name) or keys.get(name.partition(".")[0])
        if not key or (key.affects_results and value != {}):
            found[name] = value
    return found


def identity(settings: Settings) -> dict[str, Any]:
    """Return the value of every key that affects the results, by dotted name."""
    return _affecting_results(settings.as_plain(), settings.declared())


def differences(stored: Mapping[str, Any], settings: Settings) -> Differences:
    """Compare a folder's stored settings with the wanted ones.

    A key that was added after the folder was written counts as having had its default.
    """
    keys, new = settings.declared(), identity(settings)
    defaults = {
        name: plain(key.default)
        for name, key in keys.items()
        if name in new and key.default is not FROM_FILE
    }
    old = defaults | _affecting_results(stored, keys)
    # A study may gain or drop a generator with its keys, so a key that only one side has does not
    # count. Arguments that are passed on to Lightning are the exception.
    compared = [x for x in new | old if x.startswith("trainer.") or (x in new and x in old)]
    return {x: (old.get(x), new.get(x)) for x in compared if old.get(x) != new.get(x)}
