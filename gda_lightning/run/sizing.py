"""Sizes the default budgets to the user's images, pool and hardware."""

from dataclasses import replace
from typing import Any

from gda_lightning.config.command import Config
from gda_lightning.pools.pool import Pool
from gda_lightning.run.inputs import load_data, open_source, reduced_resolution

EPOCHS = 20
MIN_STEPS = 600
MAX_CPU_STEPS = 3000
MAX_GPU_STEPS = 20_000
TINY_RESOLUTION = 12
SMALL_RESOLUTION = 32


def sized_keys(resolution: int, m_S: int, batch_size: int, on_gpu: bool) -> dict[str, Any]:
    """Return the defaults for these images. `generator_budget` scales a generator's steps."""
    cost = max(1.0, (resolution / SMALL_RESOLUTION) ** 2)
    max_steps = MAX_GPU_STEPS if on_gpu else MAX_CPU_STEPS / cost
    steps = round(max(MIN_STEPS, min(EPOCHS * m_S / batch_size, max_steps)))
    cpu_width = 16 if TINY_RESOLUTION < resolution <= SMALL_RESOLUTION else 8
    return {
        "steps": steps,
        "mG": min(30 * m_S, steps * batch_size // 2),
        "model.width": 64 if on_gpu else cpu_width,
        "generator.preset": "tiny" if resolution <= TINY_RESOLUTION else "small",
        "generator_budget": 5.0 if on_gpu else max(0.25, 1 / cost),
    }


def sized(config: Config[Any]) -> Config[Any]:
    """Read the images, and return the config with the defaults that suit them."""
    settings = config.settings
    data = load_data(settings)
    keys: dict[str, Any] = {}
    if settings.scales_the_preset:
        shape, m_S = data.train.shape, len(data.train)
        resolution = reduced_resolution(settings, shape) or max(shape[:2])
        keys |= sized_keys(resolution, m_S, settings.batch_size, settings.trainer.on_gpu)
        if settings.data.decodes_at_the_models_side:
            keys["m_S"] = m_S  # The model sizes some defaults itself, from this.
    if settings.defaults_to_whole_pool and "mG" not in config.given:
        source = open_source(replace(settings, mG=1), data)
        if source and isinstance(source.origin, Pool):
            keys["pool_size"] = source.origin.size
            sized_settings = replace(config, sized=keys).settings
            if source.origin.unread and sized_settings.steps:
                # Files that the steps could never show are not worth decoding.
                shown = sized_settings.steps * sized_settings.batch_size
                keys["pool_size"] = min(source.origin.size, max(shown, len(source.origin.samples)))
    return replace(config, sized=keys)
