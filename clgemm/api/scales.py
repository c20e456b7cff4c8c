"""The scales and zero points of an 8-bit call. Those on the host are checked and uploaded once."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clgemm.api.host import as_numpy
from clgemm.api.operands import on_device
from clgemm.core import dtypes
from clgemm.core.activation import resolve
from clgemm.core.errors import ValidationError
from clgemm.core.views import dense
from clgemm.plan.requantization import Quantization
from clgemm.runtime.engine import Engine
from clgemm.runtime.launch import pack_scalars
from clgemm.runtime.memory import allocate

# The order of a call's values. The last two, a residual's, may be left out.
FIELDS = (
    *("a_scale", "a_zero", "b_scale", "b_zero", "out_scale", "out_zero"),
    *("addend_scale", "addend_zero"),
)
# Scaling the argument and the bounds of these scales their value, so out_scale can go in first.
_HOMOGENEOUS = ("identity", "relu", "bounded_relu", "lu_bounded_relu")
_SCALARS = frozenset([type(None), int, float, np.int8, np.uint8, np.int32, np.float32, np.float64])
_MAX_KEPT_BYTES = 2**14  # of one value; a larger one is uploaded for each call


class Scales(NamedTuple):
    quantization: Quantization
    activation: str
    scalars: bytes
    constants: dict[str, Any]  # the buffers of the values on the host, by name
    on_device: list[int]  # the positions of the others


def _host_array(name: str, value: Any, kinds: str) -> NDArray[Any]:
    try:
        plain = isinstance(value, int | float | list | tuple)
        array = np.asarray(value) if plain else as_numpy(name, value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in kinds:
        kind = "a number" if "f" in kinds else "an integer"
        raise ValidationError(
            f"{name}={value!r:.80} is not supported; use {kind}, or an array of them"
        )
    return array


def _scale(name: str, value: Any) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        scale = _host_array(name, value, "fiu").astype(np.float32)
    if not (good := (scale > 0) & (scale < np.inf)).all():
        raise ValidationError(f"{name} holds {scale[~good][0]}; use a positive, finite float32")
    return scale


def _require_together(names: dict[str, str], given: dict[str, Any], activation: str) -> None:
    needs = {
        "a_scale": "b_scale",
        "b_scale": "a_scale",
        "out_scale": "a_scale",
        "out_zero": "out_scale",
        "addend_scale": "a_scale",
    }
    for field, needed in needs.items():
        if field in given and needed not in given:
            raise ValidationError(f"{names[field]} needs {names[needed]}; pass both, or neither")
    if activation != "identity" and "a_scale" not in given:
        raise ValidationError(
            f"activation={activation!r} applies to real values; pass both operands' scales"
        )


def _fold(names: dict[str, str], host: dict[str, Any], activation: str) -> np.float32:
    """Merge single scales into b's, as onnxruntime does. Gives the real value's divisor."""
    if not {"a_scale", "b_scale"} <= host.keys() or host["a_scale"].size != 1:
        return np.float32(1)
    label, divisor = f"{names['a_scale']} * {names['b_scale']}", np.float32(1)
    if np.size(host.get("out_scale", ())) == 1 and activation in _HOMOGENEOUS:
        label, divisor = f"{label} / {names['out_scale']}", host.pop("out_scale").flat[0]
    with np.errstate(over="ignore"):
        host["b_scale"] = _scale(label, host.pop("a_scale").flat[0] * host["b_scale"] / divisor)
    return divisor


def _read(
    engine: Engine, labels: Sequence[str], values: Sequence[Any], activation: Any, out_dtype: Any
) -> Scales:
    names = dict(zip(FIELDS, labels, strict=False))
    given = {field: value for field, value in zip(names, values, strict=True) if value is not None}
    name, upper, lower = resolve(activation)
    _require_together(names, given, name)
    if out_dtype is not None:
        out_dtype = dtypes.require_choice("out_dtype", out_dtype, dtypes.ELEMENTS)
    host, spans = {}, []
    for field, value in given.items():
        if field.endswith("scale") and (field == "addend_scale" or not on_device(value)):
            host[field] = _scale(names[field], value)
        elif not on_device(value):
            zero = _host_array(names[field], value, "iu")
            if zero.size:
                spans.append((names[field], int(zero.min()), int(zero.max())))
            if field == "out_zero" and zero.dtype in dtypes.BYTES and out_dtype is None:
                out_dtype = zero.dtype
            host[field] = zero.astype(np.int32)
    addend_scale = host.pop("addend_scale", np.ones(1, np.float32))
    if addend_scale.size != 1:
        raise ValidationError(
            f"{names['addend_scale']} has shape {addend_scale.shape}; use one value"
        )
    divisor = _fold(names, host, name)
    quantization = Quantization(
        tuple(names.items()),
        tuple(dense(array.shape, array.dtype, names[field]) for field, array in host.items()),
        tuple(spans),
        "a_scale" in given,
        "out_scale" in given,
        out_dtype,
    )
    with np.errstate(over="ignore"):
        beta, upper, lower = np.array([addend_scale.flat[0], upper, lower], np.float32) / divisor
    constants = {
        names[field]: allocate(engine.context, engine.profile, array.nbytes, array.tobytes())
        for field, array in host.items()
        if array.size
    }
    positions = [i for i, value in enumerate(values) if on_device(value)]
    return Scales(quantization, name, pack_scalars(1, beta, upper, lower), constants, positions)


def _key(value: Any) -> Hashable:
    """Equal for values that mean the same. None for one that is not worth keeping."""
    if isinstance(value, np.ndarray):
        kept = value.nbytes <= _MAX_KEPT_BYTES and not hasattr(value, "mask")
        return (value.dtype, value.shape, value.tobytes()) if kept else None
    return "on the device" if on_device(value) else None


def read_scales(
    engine: Engine, names: tuple[str, ...], values: Sequence[Any], activation: Any, out_dtype: Any
) -> tuple[Scales, dict[str, Any]]:
    """`names` are the caller's for `values`, which are in the order of FIELDS.

    It also gives those that are on the device, by name, to pass as operands.
    """
    key: list[Any] = [names, resolve(activation), out_dtype is not None and str(out_dtype)]
    kept = True
    for value in values:
        kind = type(value)
        if kind in _SCALARS:
            key += kind, value
        else:
            key.append(part := _key(value))
            kept = kept and part is not None
    scales: Scales | None = engine.plans.get(known := tuple(key)) if kept else None
    if scales is None:
        read = partial(_read, engine, names, values, activation, out_dtype)
        scales = engine.remember(known, read) if kept else read()
    return scales, {names[i]: values[i] for i in scales.on_device}
