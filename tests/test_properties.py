"""Whatever `validate` accepts builds and is right, and no byte outside the output changes.

A seed fixes what programs are built from: types, config and memory order. Its cases then vary all
that is a run-time argument. scripts/fuzz runs many more of both.
"""

from dataclasses import replace

import numpy as np
import pyopencl as cl

import clgemm
from clgemm.core.config import VECTOR_WIDTHS, Problem
from clgemm.selection import heuristics
from clgemm.stages.bodies import BODIES
from clgemm.weights.formats import FORMATS, INT8_ROWS, QUANTIZERS
from clgemm.weights.samples import random_blocks
from tests import support
from tests.draws import INT8, INT32, ORDERS, UINT8, Draw, run_cases
from tests.paths import draw_config, gpu_fields
from tests.stages.bodies.test_groups import rounded
from tests.support import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Guarded, assert_product

PAIRS = [
    *[(dtype, dtype) for dtype in (FLOAT32, FLOAT32, *FLOATS, FLOAT16)],
    *[(FLOAT32, FLOAT16), (FLOAT32, BFLOAT16), (INT8, INT8), (UINT8, INT8), (UINT8, UINT8)],
]


def gemm_cases(draw, profile, most_unrolled):
    (a_type, b_type), body = draw.choice(PAIRS), draw.choice([None, *BODIES])
    integer, orders = a_type.kind in "iu", [draw.choice(ORDERS) for _ in range(3)]
    needs_weights = body in ("groups", "rounded", "fragments", "expanded")
    quantized = not integer and (needs_weights or draw.maybe(0.15))
    format = draw.choice([*QUANTIZERS * 3, *FORMATS]) if quantized else None
    int8_rows = quantized and (body == "rounded" or (body in (None, "groups") and draw.maybe(0.4)))
    b_name = f"{format}{INT8_ROWS}" if int8_rows else format or b_type.name
    problem = Problem(99, 99, 99, 1, a_type.name, b_name, *orders)
    if format:
        problem = problem._replace(packed=heuristics.packing(profile, 99, 99, format))
    config = body and draw_config(
        draw, profile, problem, odd=0.3, most_unrolled=most_unrolled, body=body
    )
    packs = format or (
        draw.maybe() and not (config and (config.kernel == "native" or config.swap_operands))
    )
    out_type = INT32 if integer else a_type if draw.maybe(0.7) else draw.choice(FLOATS)
    has_gate, has_index = not integer and draw.maybe(0.25), draw.maybe(0.2)
    from_file = format and format not in QUANTIZERS
    bias_type = draw.choice((None, out_type, out_type if integer else FLOAT32))
    has_c, options = not integer and draw.maybe(), {"config": config}
    if not integer:
        options["activation"] = draw.choice([None] * 12 + list(support.ACTIVATIONS))
        options["mixed_precision"] = draw.maybe(0.8)
    half_sums = profile.fp16 and a_type == FLOAT16 and not options["mixed_precision"]
    print(
        a_type,
        b_type,
        format,
        orders,
        packs,
        bias_type,
        has_c,
        has_gate,
        has_index,
        out_type,
        options,
    )

    def case():
        m, n, k = (0 if draw.maybe(0.01) else draw.size() for _ in range(3))
        k = -(-k // FORMATS[format].depth) * FORMATS[format].depth if from_file else k
        batch = tuple(draw.randint(1, 3) for _ in range(draw.choice((0, 0, 0, 1, 1, 2, 3))))
        a_shape = (k,) if draw.maybe(0.03) else (*draw.broadcast(batch), m, k)
        b_shape = (k,) if draw.maybe(0.03) and not packs else (*draw.broadcast(batch), k, n)
        a, left = draw.operand(a_shape, a_type, orders[0])
        index = None
        if has_index and len(b_shape) > 1:
            index, stored = draw.rng.integers(0, 3, b_shape[:-2], np.int32), (3, k, n)
        else:
            stored = b_shape
        b, right = draw.operand(stored, b_type, orders[1])
        shape = (np.zeros(a_shape, bool) @ np.zeros(b_shape, bool)).shape
        given, terms = {"a": left.array, "b": right.array, **options}, {}
        out = draw.output(shape, out_type, orders[2])
        if has_c and draw.maybe(0.3):
            terms["c"], out = draw.operand(shape, out_type, orders[2])
            given["c"] = out.array
        elif has_c:
            terms["c"], c = draw.operand(draw.broadcast(shape), out_type, draw.choice(ORDERS))
            given["c"] = c.array
        if bias_type is not None:
            terms["bias"], bias = draw.operand(
                b_shape[1:][-1:] or (1,), bias_type, draw.choice(ORDERS)
            )
            given["bias"] = bias.array
        scalars = {} if integer else {"alpha": draw.scalar(), "beta": draw.scalar() * has_c}
        if from_file:
            blocks = random_blocks(draw.rng, FORMATS[format], int(np.prod(stored[:-2])) * n, k)
            blocks = blocks.reshape(*stored[:-2], n, blocks.shape[1])
            given["b"] = clgemm.pack_gguf(blocks, format, int8_rows=int8_rows, config=config)
        elif packs:
            given["b"] = clgemm.pack(right.array, format=format, int8_rows=int8_rows, config=config)
        b = given["b"].to_numpy() if format else b
        a = rounded(a) if int8_rows and a.size else a
        if index is not None:
            b, given["b_index"] = b[index], draw.placed(np.asarray(index)).array
        if has_gate:
            # Powers of two, so that the gate moves the tolerance and adds no rounding.
            gate = np.asarray(draw.rng.choice((-2, 0.5, 1), draw.broadcast(shape))).astype(a_type)
            terms["gate"], given["gate"] = gate, draw.placed(gate, draw.choice(ORDERS)).array
        given |= scalars | {"out": out.array}
        if config and draw.maybe(0.3):
            free = {name: BODIES[body].knobs[name] for name in BODIES[body].free_knobs}
            name = draw.choice([name for name in free if name != "work_group"])
            given["config"] = replace(config, **{name: draw.choice(free[name])})
        print(a_shape, b_shape, out.array.strides, given["config"])
        if not clgemm.Gemm.validate(**given):
            assert config, "a product was refused that needed no config"
            return False
        if draw.maybe(0.3):
            clgemm.Gemm().configure(**given).run()
        else:
            draw.call(clgemm.gemm, **given)
        activation = options.get("activation")
        assert_product(
            out.get(), a, b, **terms, **scalars, activation=activation, half_sums=half_sums
        )
        return True

    return case


def kernel_object_cases(draw, profile, most_unrolled):
    kind = draw.choice(
        (clgemm.ReshapedMatmulKernel, clgemm.ReshapedRhsMatmulKernel, clgemm.NativeMatmulKernel)
    )
    packs_a, packs_b = kind is clgemm.ReshapedMatmulKernel, kind is not clgemm.NativeMatmulKernel
    blocks = [
        (m, n, k) for m in range(1 + packs_a, 9) for n in VECTOR_WIDTHS for k in VECTOR_WIDTHS
    ]
    m0, n0, k0 = draw.choice([sizes for sizes in blocks if np.prod(sizes) <= most_unrolled])
    dtype, groups = draw.choice(FLOATS), (1, 2, 3, 4, 7)
    lhs = clgemm.LhsInfo(m0, k0, draw.choice(groups), draw.maybe(), draw.maybe())
    rhs = clgemm.RhsInfo(n0, k0, draw.choice(groups), draw.maybe(), draw.maybe())
    image = packs_b and not any(replace(rhs, export_to_image=True).faults()) and draw.maybe(0.3)
    rhs = replace(rhs, export_to_image=image and dtype != BFLOAT16 and profile.max_image[0] > 0)
    in_3d, out_3d, has_bias, broadcast = (draw.maybe(chance) for chance in (0.3, 0.3, 0.7, 0.5))
    orders, activation = [draw.choice(ORDERS) for _ in range(3)], draw.choice((None, "relu"))
    queues = draw.queue, cl.CommandQueue(draw.queue.context, draw.queue.device)
    print(kind, dtype, lhs, rhs, in_3d, out_3d, has_bias, broadcast, orders)

    def run(kernel):
        windows = kernel.window.split(draw.choice((1, 1, 2, 3, 7)))
        draw.shuffle(windows)
        for window in windows:
            kernel.run(draw.choice(queues), window)

    def reshaped(kernel, source, info, *planes):
        blank = Guarded.filler(info.packed_shape(source.array.shape, *planes), dtype)
        is_image = getattr(info, "export_to_image", False)
        target = Guarded(draw.queue, blank) if is_image else draw.placed(blank)
        run(kernel.configure(source.array, target.array, info, *planes))
        assert np.isfinite(target.get().astype(np.float32)).all()
        return target

    def case():
        height = draw.randint(1, 5) if in_3d or out_3d else 1
        width, n, k = max(1, draw.size() // height), draw.size(), draw.size()
        m = height * width
        batch = tuple(draw.randint(1, 3) for _ in range(draw.randint(0, 2 - in_3d)))
        a, left = draw.operand((*batch, *((height, width) if in_3d else (m,)), k), dtype, orders[0])
        b, right = draw.operand((*batch[-1:] * draw.maybe(), k, n), dtype, orders[1])
        shape = (*batch, *((height, width) if out_3d else (m,)), n)
        out, c, bias = draw.output(shape, dtype, orders[2]), None, None
        if has_bias:
            c, bias = draw.operand((n,) if broadcast else shape, dtype)
            c = c if broadcast else c.reshape(*batch, m, n)
        print(a.shape, b.shape, out.array.strides)
        left = reshaped(clgemm.ReshapeLhsKernel(), left, lhs, in_3d) if packs_a else left
        right = reshaped(clgemm.ReshapeRhsKernel(), right, rhs) if packs_b else right
        info = clgemm.GemmInfo(m, n, k, height * out_3d, in_3d, broadcast, True, activation)
        alpha, beta = draw.scalar(), draw.scalar()
        arrays = left.array, right.array, bias and bias.array, out.array
        run(kind().configure(*arrays, alpha, beta, lhs, rhs, info))
        result, a = out.get().reshape(*batch, m, n), a.reshape(*batch, m, k)
        assert_product(result, a, b, c, alpha=alpha, beta=beta * has_bias, activation=activation)
        return True

    return case


def encoder_cases(draw, profile, most_unrolled):
    dtype, turned, reads = draw.choice(FLOATS), (draw.maybe(), draw.maybe(), False), draw.maybe()
    print(dtype, turned, reads)

    def case():
        m, n, k = (draw.size() for _ in range(3))
        start, size = draw.randint(0, 2), draw.randint(1, 3)
        origins, matrices, parts = [], [], []
        for extent, turn in zip(((m, k), (k, n), (m, n)), turned, strict=True):
            (row, column), (rows, columns) = (draw.randint(0, 2) * draw.unit for _ in "rc"), extent
            rows, columns = (columns, rows) if turn else (rows, columns)
            many = len(parts) == 2 or draw.maybe()
            shape = start + size + draw.maybe() if many else 1, row + rows + 1, column + columns
            values = support.random(draw.rng, shape, dtype)
            stored = Guarded(draw.queue, values, draw.randint(0, 2) * draw.unit, 64 + draw.unit)
            pitch, row_bytes, _ = stored.array.strides
            descriptor = clgemm.MatrixDescriptor(*shape[1:], dtype, row_bytes, shape[0], pitch)
            batch = slice(start, start + size) if shape[0] > 1 else slice(1)
            index = batch, slice(row, row + rows), slice(column, column + columns)
            origins.append((row, column))
            matrices.append(clgemm.Matrix(stored.array.base_data, descriptor, stored.array.offset))
            parts.append(values[index].swapaxes(1, 2) if turn else values[index])
        scalars = {"alpha": draw.scalar(), "beta": draw.scalar() * reads}
        sizes = {"result_rows": m, "result_columns": n, "interior_columns": k}
        op = clgemm.MatrixMultiplication(
            draw.queue.device,
            **sizes,
            transpose_left=turned[0],
            transpose_right=turned[1],
            **scalars,
        )
        op.left_origin, op.right_origin, op.result_origin = origins
        op.batch_start, op.batch_size = start, size
        print(sizes, origins, start, size)
        op.encode(draw.queue, *matrices).wait()
        after = stored.get()
        left = np.broadcast_to(parts[0], (size, m, k))
        assert_product(after[index], left, *parts[1:], **scalars)
        after[index] = values[index]
        assert after.tobytes() == values.tobytes()
        return True

    return case


def test_accepted_means_right(fuzz_seed, queue, engine, profile, pretend, monkeypatch, request):
    draw = Draw(fuzz_seed, queue)
    if family := draw.choice((None, None, "valhall", "adreno7", "desktop")):
        profile = pretend(**gpu_fields(profile, family), launch_work=draw.choice((0, 2**18)))
    cases = (gemm_cases, gemm_cases, kernel_object_cases) * 3 + (encoder_cases,)
    case = cases[fuzz_seed % len(cases)](draw, profile, 256 if fuzz_seed < 100 else 1024)
    run_cases(case, request.config.getoption("cases"), engine, monkeypatch)
