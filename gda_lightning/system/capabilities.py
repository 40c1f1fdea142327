"""What this CPU computes natively."""

import torch


def cpu_has_bfloat16() -> bool:
    """Other CPUs emulate it, which is far slower than float32."""
    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_bf16") or found.get("amx_bf16"))
