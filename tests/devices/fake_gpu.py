"""A GPU for machines with none. Its tensors are CPU tensors whose storage carries a tag.

It keeps a GPU's rules: devices do not mix, memory runs out, and a captured graph repeats its
kernels on the same memory with the same constants. It knows nothing of real kernels or streams.
"""

import contextlib
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

CPU = torch.device("cpu")
# These only look at their arguments, or take the shape of one.
_NEUTRAL = {
    "device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as",
    "reshape_as", "untyped_storage", "__len__", "dim", "size", "numel", "__hash__",
}  # fmt: skip
_READS = {"tolist", "item", "__bool__", "__float__", "__int__", "__index__", "__repr__"}
_MOVES = {"to", "cpu", "cuda", "type_as"}
_INDEXING = {"__getitem__", "__setitem__"}


def _tensors(items):
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, list | tuple):
            yield from _tensors(item)


def _on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "allocation")


class _Allocation:
    """Lives as long as the storage that it tags."""

    def __init__(self, gpu, size):
        self.gpu, self.size = gpu, size
        gpu.allocated += size
        gpu.reserved = max(gpu.reserved, gpu.allocated)

    def __del__(self):
        self.gpu.allocated -= self.size


class Graph(TorchDispatchMode):
    """Records kernels while it is entered. As on CUDA, they take effect only when replayed."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.kernels, self.overwritten = gpu, [], []

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or PyTorch imports its compiler, which takes seconds

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not self.gpu.launching:  # the host's work is done once, and never replayed
            return kernel(*args, **kwargs)
        sized_by_data = torch.Tag.dynamic_output_shape in kernel.tags
        if kernel is torch.ops.aten.index.Tensor:
            sized_by_data = any(x.dtype == torch.bool for x in _tensors(args[1]))
        if sized_by_data or torch.Tag.data_dependent_output in kernel.tags:
            self.gpu.synchronize(kernel)
        parameters = kernel._schema.arguments
        named = dict(zip((x.name for x in parameters), args, strict=False)) | kwargs
        written = [named.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write]
        self.overwritten += [(x.detach(), x.clone()) for x in _tensors(written)]
        result = kernel(*args, **kwargs)
        given = [x.untyped_storage() for x in _tensors(named.values())]
        outputs = [None if x.untyped_storage() in given else x.detach() for x in _tensors([result])]
        changes_values = written and torch.Tag.inplace_view not in kernel.tags
        if changes_values or any(x is not None for x in outputs):
            frozen = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
            # The CPU's LSTM keeps what its gradient needs only while gradients are on.
            self.kernels.append((kernel, torch.is_grad_enabled(), *frozen, outputs))
        return result

    def undo(self):
        with torch._C.DisableTorchFunction():
            for tensor, before in reversed(self.overwritten):
                tensor.data.copy_(before)
            for output in _tensors([outputs for *_, outputs in self.kernels]):
                output.data.fill_(torch.nan if output.is_floating_point() else 0)
        self.overwritten.clear()

    def replay(self):
        self.gpu.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for kernel, with_gradients, args, kwargs, outputs in self.kernels:
                with torch.set_grad_enabled(with_gradients):
                    result = kernel(*args, **kwargs)
                for old, new in zip(outputs, _tensors([result]), strict=True):
                    if old is not None:
                        old.copy_(new)

    def __del__(self):
        if self.gpu.capturing:
            self.gpu.spoiled = True


class FakeGpu(TorchFunctionMode):
    def __init__(self, kind="cuda"):
        super().__init__()
        self.device, self.capability = torch.device(kind, 0), (7, 5)
        self.total, self.allocated, self.reserved = 8 * 10**9, 0, 0
        self.capturing = self.launching = self.spoiled = False
        self.replays = 0

    def synchronize(self, what="synchronize"):
        if self.capturing:
            raise RuntimeError(f"operation not permitted when stream is capturing: {what}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in _NEUTRAL:
            return function(*args, **kwargs)
        if name in _MOVES:
            return self._move(name, args[0], args[1:], kwargs)
        inputs = list(_tensors([*args, *kwargs.values()]))
        hosts = [x for x in inputs if not _on_gpu(x)]
        if kwargs.get("device") is not None:
            if torch.device(kwargs["device"]).type != self.device.type:
                return function(*args, **kwargs)
            kwargs["device"] = CPU
        elif len(hosts) == len(inputs):
            return function(*args, **kwargs)
        elif hosts:
            self._check_mixing(name, args, kwargs, hosts)
        self._check_call(name, args, kwargs)
        if hosts and self.capturing:  # a number on the host is fixed when it is captured
            args, kwargs = tree_map_only(
                Tensor, lambda x: x if _on_gpu(x) else x.clone(), (args, kwargs)
            )
        return self._launch(function, args, kwargs, hosts)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cpu", "is_cuda", "is_mps") and _on_gpu(tensor):
            return self.device if name == "device" else name == f"is_{self.device.type}"
        value = getter(tensor)
        return self._place(value) if name == "grad" and _on_gpu(tensor) else value

    def _check_mixing(self, name, args, kwargs, hosts):
        if name == "copy_":
            return self._transfer(kwargs.get("non_blocking"))
        first_on_gpu = isinstance(args[0], Tensor) and _on_gpu(args[0])
        if name in _INDEXING and (first_on_gpu or not any(map(_on_gpu, _tensors(args[1:2])))):
            # Indices may be on the host. The values for a slice may be anywhere.
            scatters = name == "__setitem__" and list(_tensors(args[1:2]))
            if not (
                scatters and any(x.dim() and _on_gpu(x) != first_on_gpu for x in _tensors(args[2:]))
            ):
                return self._transfer() if any(x.dim() for x in hosts) else None
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        changes_host = in_place and isinstance(args[0], Tensor) and not first_on_gpu
        if changes_host or any(x.dim() for x in hosts):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def _check_call(self, name, args, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected a '{self.device.type}' device type for generator")
        if "adaptive_max_pool" in name:
            raise RuntimeError(f"{name} is not deterministic on CUDA, and is wrong on mps")
        if name in ("lstm", "gru") and torch.is_grad_enabled() and not args[6]:
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        index = args[1] if name in _INDEXING else ()
        by_list = any(type(x) is list for x in (index if type(index) is tuple else [index]))
        if name in _READS or name in ("tensor", "new_tensor") or by_list:
            self.synchronize(name)

    def _transfer(self, non_blocking=False):
        self.synchronize("a copy between devices")
        if non_blocking and self.device.type == "mps":
            raise RuntimeError("mps may read the host's tensor after it has been freed")

    def _move(self, name, tensor, args, kwargs):
        copy = kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            args = (name,)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        arrives = _on_gpu(tensor) if device is None else device.type == self.device.type
        if args and isinstance(args[0], Tensor):
            arrives = _on_gpu(args[0])
        if arrives != _on_gpu(tensor):
            self._transfer(non_blocking)
            copy = True
        options = dict(dtype=dtype, copy=copy, memory_format=layout or torch.preserve_format)
        if arrives:
            return self._launch(Tensor.to, [tensor], options)
        return tensor.to(device, **options)

    def _launch(self, function, args, kwargs, hosts=()):
        self.launching = True
        try:
            return self._place(function(*args, **kwargs), hosts)
        finally:
            self.launching = False

    def _place(self, result, hosts=()):
        for tensor in _tensors([result]):
            storage = tensor.untyped_storage()
            if _on_gpu(tensor) or any(storage is x.untyped_storage() for x in hosts):
                continue
            if tensor.dtype == torch.float64 and self.device.type == "mps":
                raise TypeError("the MPS framework doesn't support float64")
            if self.allocated + storage.nbytes() > self.total:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            storage.allocation = _Allocation(self, storage.nbytes())
        return result

    @contextlib.contextmanager
    def _capture(self, graph, **_):
        self.capturing, self.spoiled = True, False
        try:
            with graph:
                yield
        finally:
            self.capturing = False
            graph.undo()
        if self.spoiled:
            raise RuntimeError("a graph was destroyed during capture")

    def _empty_cache(self):
        self.reserved = self.allocated

    @contextlib.contextmanager
    def installed(self, monkeypatch):
        autocast = torch.autocast
        # PyTorch's optimisers group tensors in C++, which would see through to the CPU.
        monkeypatch.setattr(
            torch.optim.Optimizer,
            "_group_tensors_by_device_and_dtype",
            staticmethod(lambda lists, *_: {(lists[0][0].device, lists[0][0].dtype): (lists, [])}),
        )
        monkeypatch.setattr(torch, "autocast", lambda _, *a, **k: autocast("cpu", *a, **k))
        cuda = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90"],
            "get_device_capability": lambda _=0: self.capability,
            "get_device_name": lambda _=0: "Fake GPU",
            "get_device_properties": lambda _: SimpleNamespace(
                name="Fake GPU", major=7, minor=5, total_memory=self.total
            ),
            "mem_get_info": lambda _=0: (self.total - self.reserved, self.total),
            "empty_cache": self._empty_cache,
            "synchronize": lambda _=0: self.synchronize(),
            "CUDAGraph": lambda: Graph(self),
            "graph": self._capture,
            "is_current_stream_capturing": lambda: self.capturing,
            "get_rng_state": lambda _: torch.get_rng_state(),
            **dict.fromkeys(("device", "stream"), lambda _: contextlib.nullcontext()),
            **dict.fromkeys(("Stream", "current_stream"), MagicMock()),
            **dict.fromkeys(("set_rng_state", "manual_seed"), lambda *_: None),
        }
        if self.device.type == "mps":
            monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
        else:
            for name, replacement in cuda.items():
                monkeypatch.setattr(torch.cuda, name, replacement)
        with self:
            yield self
