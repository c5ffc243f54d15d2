"""An agent as an ONNX graph, which is written only if onnxruntime agrees with PyTorch."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import nn

from qcade.errors import RunError
from qcade.nets.bodies import WindowMaximum
from qcade.nets.network import QNetwork, Tensors
from qcade.policy import FlatPolicy, computable
from qcade.runs.files import replacing
from qcade.state import Array

OPSET = 18
TOLERANCE = 1e-3  # of the largest value


def _example(step: FlatPolicy, batch: int, generator: np.random.Generator) -> Tensors:
    """Random observations at the start of an episode."""
    given = {}
    for name, field in step.observations.items():
        shape = (batch, *field.shape)
        values: Array
        if field.kind == "discrete":
            values = generator.integers(field.sizes, size=(batch, field.size)) + field.starts
        else:
            values = generator.random(shape) * (256 if field.dtype == "uint8" else 2)
            values = values >= 1 if field.dtype == "bool" else values
        given[name] = torch.from_numpy(values.reshape(shape).astype(field.dtype))
    given["prev_action"] = torch.from_numpy(generator.integers(step.spec.actions.count, size=batch))
    given["reward"] = torch.from_numpy(generator.normal(size=batch)).float()
    given["age"] = torch.zeros(batch, dtype=torch.int64)
    given |= {name: computable(x) for name, x in step.policy.initial_state(batch).items()}
    return {name: given[name] for name in step.inputs}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter chatters about PyTorch's internals, and a failure is raised anyway."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


def _traced(step: FlatPolicy) -> bytes:
    example = list(_example(step, 2, np.random.default_rng(0)).values())
    batch = torch.export.Dim("batch")
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            step,
            tuple(example),
            input_names=step.inputs,
            output_names=step.outputs,
            dynamic_shapes=(tuple({0: batch} for _ in example),),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model, actions = program.model_proto, step.spec.actions
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    indices = range(actions.count)
    about = {
        "action_names": [actions.name(index) for index in indices],
        "action_values": [actions.value(index, plain=True) for index in indices],
    }
    for key, value in about.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return bytes(model.SerializeToString())


def _check(step: FlatPolicy, session: Any) -> None:
    """Three steps at another batch size than was traced, so that state and shapes are tried."""
    generator, state = np.random.default_rng(1), Tensors()
    for _ in range(3):
        given = _example(step, 3, generator) | state
        with torch.no_grad():
            expected = step.all_outputs(given)
        found = session.run(step.outputs, {name: x.numpy() for name, x in given.items()})
        for name, ours, theirs in zip(step.outputs, expected, found, strict=True):
            values = ours.double().numpy()
            if not np.abs(values - theirs).max() <= TOLERANCE * np.abs(values).max() + 1e-6:
                raise ValueError(f"onnxruntime gives other {name} than PyTorch")
        state = dict(zip(step.state, expected[1:], strict=True))


def _described(ports: list[Any]) -> dict[str, str]:
    types = {"float": "float32", "double": "float64"}
    described = {}
    for port in ports:
        kind = port.type.removeprefix("tensor(").removesuffix(")")
        described[port.name] = f"{types.get(kind, kind)} [{', '.join(map(str, port.shape))}]"
    return described


def export(network: QNetwork, path: Path) -> dict[str, dict[str, str]]:
    """Returns the type and shape of each input and output. The network is used up."""
    network.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.AdaptiveMaxPool2d) and isinstance(child.output_size, int):
                setattr(module, name, WindowMaximum(child.output_size))
    step = FlatPolicy(network).eval()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        content = _traced(step)
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        _check(step, session)
    except Exception as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise RunError(
            f"This network cannot be exported: {reason}\nIf the torso is your own, build it from "
            "operations that ONNX has, with no branch on its input."
        ) from None
    with replacing(path) as partial:
        partial.write_bytes(content)
    return {
        "inputs": _described(session.get_inputs()),
        "outputs": _described(session.get_outputs()),
    }
