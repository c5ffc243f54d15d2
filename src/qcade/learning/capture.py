"""Runs a fixed-shape function of tensors eagerly, or on CUDA as a captured graph."""

import contextlib
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from qcade.errors import notes
from qcade.nets.network import Tensors

WARM_UP_CALLS = 3


def on_device(tensors: Tensors, device: torch.device) -> Tensors:
    if device.type == "cpu":
        return tensors
    if device.type == "mps":  # which has no float64
        tensors = {k: v.float() if v.dtype == torch.float64 else v for k, v in tensors.items()}
    waits = device.type != "cuda"
    return {name: tensor.to(device, non_blocking=not waits) for name, tensor in tensors.items()}


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Destroying a dead graph is a CUDA call, and would spoil a capture that is under way."""
    with contextlib.ExitStack() as undo:
        if gc.isenabled():
            undo.callback(gc.enable)
        gc.disable()
        yield


class Captured:
    """`method` may change only the tensors in `changes`, and must not read from the device.

    A captured call returns the same tensors each time, so use them before the next.
    """

    warned = False

    def __init__(
        self,
        method: Callable[[Tensors], Tensors],
        device: torch.device,
        changes: Iterable[Tensor],
        capture: bool,
    ) -> None:
        # Its object holds this one, and a cycle would keep a replay on the GPU after its run.
        self.method = weakref.WeakMethod(method)
        self.device, self.changes = device, list(changes)
        self.wanted = capture
        self.graph: torch.cuda.CUDAGraph | None = None

    def function(self, inputs: Tensors) -> Tensors:
        method = self.method()
        assert method is not None
        return method(inputs)

    def __call__(self, inputs: Tensors) -> Tensors:
        if self.wanted:
            self.wanted = False
            self._try_capture(inputs)
        if self.graph is None:
            return self.function(on_device(inputs, self.device))
        for name, tensor in inputs.items():
            self.inputs[name].copy_(tensor, non_blocking=True)
        self.graph.replay()
        return self.outputs

    def _try_capture(self, inputs: Tensors) -> None:
        before = [tensor.clone() for tensor in self.changes]
        self.inputs = {name: tensor.to(self.device, copy=True) for name, tensor in inputs.items()}
        try:
            self.graph = self._record()
        except RuntimeError as error:
            if not Captured.warned:
                Captured.warned = True
                reason = str(error).partition("\n")[0]
                notes.warning(f"CUDA capture failed ({reason}), so this runs eagerly, more slowly.")
        for tensor, saved in zip(self.changes, before, strict=True):
            tensor.copy_(saved)  # the warm-up leaves no trace

    def _record(self) -> torch.cuda.CUDAGraph:
        stream = torch.cuda.Stream(self.device)
        stream.wait_stream(torch.cuda.current_stream(self.device))
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream even when a failed capture does not.
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_CALLS):
                    self.function(self.inputs)
                # By default a CUDA call on any thread, such as a game's own, would spoil it too.
                capturing = torch.cuda.graph(
                    graph, stream=stream, capture_error_mode="thread_local"
                )
                with _no_garbage_collection(), capturing:
                    self.outputs = self.function(self.inputs)
        finally:
            torch.cuda.synchronize(self.device)
        return graph
