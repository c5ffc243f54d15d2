"""States are trees of arrays and plain values, stored as JSON beside the arrays: no pickle."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

State = dict[str, Any]
Array = NDArray[Any]

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


def pack(value: Any, arrays: dict[str, Array]) -> Any:
    """The JSON form of `value`. Its arrays are added to `arrays`."""

    def keep(kind: str, array: Array) -> dict[str, str]:
        if array.dtype.kind not in "biuf":
            raise TypeError(f"an array of {array.dtype} cannot be stored")
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {kind: name}

    if isinstance(value, np.ndarray):
        return keep("array", value)
    if isinstance(value, np.number | np.bool_):
        return keep("scalar", np.asarray(value))
    if isinstance(value, bytes):
        return keep("bytes", np.frombuffer(value, np.uint8))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {"dict": [[pack(key, arrays), pack(item, arrays)] for key, item in value.items()]}
    for kind, collection in _COLLECTIONS.items():
        if type(value) is collection:
            return {kind: [pack(item, arrays) for item in value]}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def unpack(packed: Any, arrays: dict[str, Array]) -> Any:
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    match kind:
        case "array":
            return arrays[content].copy()
        case "scalar":
            return arrays[content][()]
        case "bytes":
            return arrays[content].tobytes()
        case "dict":
            return {unpack(key, arrays): unpack(item, arrays) for key, item in content}
    return _COLLECTIONS[kind](unpack(item, arrays) for item in content)


def derived_seed(seed: int, purpose: str, number: int = 0) -> int:
    """An independent seed for each purpose and number, small enough for any library."""
    key = (int.from_bytes(purpose.encode()), number)
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0] >> 1)
