"""A device that computes on the CPU, and refuses what CUDA or Apple's GPU would.

That is mixing devices, reading a tensor with NumPy, and float64. torch's own fake tensors hold no
values, so a whole run could not go through them. `install` lasts until the process ends.
"""

import types

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from gda_lightning.datamodules import transfer
from gda_lightning.engine import config as devices
from gda_lightning.engine import trainers

NAME, aten = "simulated", torch.ops.aten
KERNELS = torch.library.Library("aten", "IMPL")
COPIES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class OnDevice(torch.Tensor):
    operations = 0
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("float64 on the device")
        layout = held.shape, held.stride(), held.storage_offset()
        made = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=f"{NAME}:0")
        made.held = held
        return made

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, _, arguments=(), keywords=None):
        cls.operations += 1
        keywords, family = dict(keywords or {}), operation.overloadpacket
        checked = (arguments[:1], arguments[2:]) if family in INDEXING else (arguments, keywords)
        on_host = [x for x in tree_leaves(checked) if torch.is_tensor(x) and x.is_cpu and x.ndim]
        if on_host and family not in COPIES:
            raise RuntimeError(f"{operation} got tensors on the CPU and on the device")
        leaves = (target := keywords.get("device")) is not None and target.type == "cpu"
        if target is not None:
            keywords["device"] = torch.device("cpu")
        held, held_keywords = tree_map_only(cls, lambda x: x.held, (arguments, keywords))
        result = operation(*held, **held_keywords)
        if leaves:
            return result
        if family is aten.copy_:
            return arguments[0]
        result = tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operation, arguments, keywords, result)


def _register_kernels():
    """Every other way to make a tensor on a device is built on these."""

    def empty(size, dtype=None, memory_format=None, **_):
        return OnDevice(torch.empty(size, dtype=dtype, memory_format=memory_format))

    def empty_strided(size, stride, dtype=None, **_):
        return OnDevice(torch.empty_strided(size, stride, dtype=dtype))

    def copy(source, target, non_blocking=False):
        getattr(target, "held", target).copy_(getattr(source, "held", source))
        return target

    def arange(*limits, dtype=None, **_):
        return OnDevice(torch.arange(*limits, dtype=dtype))

    KERNELS.impl("empty.memory_format", empty, "PrivateUse1")
    KERNELS.impl("empty_strided", empty_strided, "PrivateUse1")
    KERNELS.impl("_copy_from", copy, "PrivateUse1")
    for name in ("arange", "arange.start", "arange.start_step"):
        KERNELS.impl(name, arange, "PrivateUse1")


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def _trainer(accelerator, strategy, **arguments):
    if accelerator == "mps":
        strategy = SingleDeviceStrategy(f"{NAME}:0", _Accelerator())
        arguments["inference_mode"] = False  # It forbids the views that wrapped tensors make.
    return Trainer(strategy=strategy, **arguments)


def _check_that_it_refuses():
    there, here = torch.ones(2, device=NAME), torch.ones(2)
    assert (there + there).cpu().tolist() == [2, 2]
    for mistake in (there.double, there.numpy, lambda: there + here, lambda: here[there.long()]):
        with pytest.raises((TypeError, RuntimeError)):
            mistake()


def install():
    """From now on, `trainer.accelerator=mps` trains on it."""
    backend = types.SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 1,
        manual_seed=lambda seed: None,
        manual_seed_all=lambda seed: None,
        get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
        _is_in_bad_fork=lambda: False,
    )
    _setup_privateuseone_for_python_backend(NAME, backend)
    torch.autograd.set_multithreading_enabled(False)
    trainers.Trainer, devices.sys = _trainer, types.SimpleNamespace(platform="darwin")
    # Sets with an even count live on the device, as on CUDA, and the others stay on the host.
    transfer.has_room = lambda source, device: device.type == NAME and len(source) % 2 == 0
    _register_kernels()
    _check_that_it_refuses()
