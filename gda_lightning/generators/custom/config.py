import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from gda_lightning.config import rules
from gda_lightning.config.components import import_target
from gda_lightning.data.config import DataSettings
from gda_lightning.errors import InputError
from gda_lightning.generators.config import GeneratorSettings

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.sources import Source


def _a_number(key: str, value: Any) -> Any:
    if not isinstance(value, int | float):
        raise InputError(f"{key}={value} is not a number.")
    return value


# As lenient as Python's own callers are: a float for an int, or 0 for False.
BY_TYPE: dict[Any, rules.Rule] = {int: _a_number, float: _a_number, bool: rules.one_of(False, True)}


def _leaves_strength_to_us(kind: Any) -> bool:
    """A constructor that takes a `strength` of its own keeps it."""
    from gda_lightning.generators import Generator

    redraws = kind.redraw is not Generator.redraw
    return redraws and "strength" not in inspect.signature(kind).parameters


class CustomSettings(GeneratorSettings):
    """A subclass of `Generator`, whose constructor declares the keys and their types."""

    built_in_names = ("_target_",)

    @classmethod
    def check_undeclared(cls, values: Mapping[str, Any], prefix: str) -> None:
        types = {}
        with suppress(NameError):  # It names a type that only a type checker imports.
            types = get_type_hints(import_target(values["_target_"]).__init__, include_extras=True)
        if "strength" in values and _leaves_strength_to_us(import_target(values["_target_"])):
            types["strength"] = Annotated[Any, rules.span_of_shares]
        for name, value in values.items():
            rules.optional(rules.rule_for(types.get(name), BY_TYPE))(prefix + name, value)

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators.sources import new_generator

        arguments = dict(self.undeclared)
        target, sampling = arguments.pop("_target_"), arguments.pop("sampling", {})
        kind = import_target(target)
        try:
            code = inspect.getsource(inspect.getmodule(kind) or kind)
        except (OSError, TypeError):  # Defined in a notebook or at a prompt.
            code = kind.__qualname__
        strength = arguments.pop("strength", None) if _leaves_strength_to_us(kind) else None
        new = new_generator(kind, self.name, [target, code], arguments, sampling, real, seed)
        return new.starting_from_real(strength)
