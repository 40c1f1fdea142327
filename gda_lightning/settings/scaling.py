"""The preset of `data=files`, scaled to the images and the hardware."""

from collections.abc import Mapping
from typing import Any

from gda_lightning.settings import Config
from gda_lightning.system.hardware import resolve_devices

EPOCHS, FEWEST_STEPS, MOST_CPU_STEPS, MOST_GPU_STEPS = 20, 600, 3000, 20_000
TINY_SIDE, USUAL_SIDE = 12, 32


def scaled_preset(side: int, m_S: int, batch_size: int, on_gpu: bool) -> dict[str, Any]:
    cost = max(1.0, (side / USUAL_SIDE) ** 2)
    most = MOST_GPU_STEPS if on_gpu else MOST_CPU_STEPS / cost
    steps = round(max(FEWEST_STEPS, min(EPOCHS * m_S / batch_size, most)))
    return {
        "steps": steps,
        "mG": min(30 * m_S, steps * batch_size // 2),
        "model.width": 64 if on_gpu else 16 if TINY_SIDE < side <= USUAL_SIDE else 8,
        "generator.preset": "tiny" if side <= TINY_SIDE else "small",
        "generator_budget": 5.0 if on_gpu else max(0.25, 1 / cost),
    }


def scaled_keys(config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """Reads the data, so call it on a checked config. Other presets need no scaling."""
    if config["data"]["name"] != "files" or given.get("data", "files") != "files":
        return {}
    from gda_lightning.system.console import show_messages
    from gda_lightning.workflows.recipe import read_data

    show_messages()
    train, on_gpu = read_data(config).train, resolve_devices(config["trainer"])[0] == "cuda"
    return scaled_preset(max(train.shape[:2]), len(train), config["batch_size"], on_gpu)
