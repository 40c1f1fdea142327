"""The preset of `data=files`, scaled to the images and the hardware."""

from typing import Any

EPOCHS, FEWEST_STEPS, MOST_CPU_STEPS, MOST_GPU_STEPS = 20, 600, 3000, 20_000
TINY_SIDE, USUAL_SIDE = 12, 32


def scaled_preset(side: int, m_S: int, batch_size: int, on_gpu: bool) -> dict[str, Any]:
    """Keys, and `generator_budget`: a factor on the steps of the `small` generators."""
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
