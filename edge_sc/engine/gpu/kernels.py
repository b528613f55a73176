"""The two GPU kernels, in Triton. Devices never import this: they run the PTX that `compile_ptx` generates.

Where a tile extends past a boundary, its addresses are clamped and its results discarded: masked loads are slower.
"""

import triton
import triton.language as tl


@triton.jit
def _accumulate_keys(query, source, width, tokens, is_valid, max_score, weight_sum, accumulator):
    """One step of the online softmax, in base 2. `is_valid` is None if every key is valid."""
    keys = source + tl.expand_dims((tokens * 3 + 1) * width, -1)
    key, value = tl.load(keys), tl.load(keys + width)
    scale: tl.constexpr = 1.4426950408889634 / query.shape[-1] ** 0.5
    scores = tl.dot(query, tl.trans(key), input_precision="ieee")
    if is_valid is not None:
        scores = tl.where(tl.expand_dims(is_valid, -2), scores, -float("inf"))
    new_max_score = tl.maximum(max_score, tl.max(scores, -1) * scale)
    weights = tl.exp2(scores * scale - tl.expand_dims(new_max_score, -1))
    rescale = tl.exp2(max_score - new_max_score)
    accumulator = tl.dot(
        weights.to(value.dtype), value, accumulator * tl.expand_dims(rescale, -1), input_precision="ieee"
    )
    return new_max_score, weight_sum * rescale + tl.sum(weights, -1), accumulator


@triton.jit
def _attend_to_all(query, source, width, tokens, KEYS: tl.constexpr, WARPS: tl.constexpr, STAGES: tl.constexpr):
    """Few queries and many keys, so the warps partition the keys and merge their sums at the end."""
    queries = tl.broadcast_to(query[None], [WARPS, query.shape[0], query.shape[1]])
    max_score = tl.full([WARPS, query.shape[0]], -1e30, tl.float32)
    weight_sum, accumulator = tl.zeros_like(max_score), tl.zeros(queries.shape, tl.float32)
    for start in tl.range(0, tokens, WARPS * KEYS, num_stages=STAGES):
        indices = start + tl.arange(0, WARPS)[:, None] * KEYS + tl.arange(0, KEYS)[None, :]
        max_score, weight_sum, accumulator = _accumulate_keys(
            queries,
            source[None],
            width,
            tl.minimum(indices, tokens - 1),
            indices < tokens,
            max_score,
            weight_sum,
            accumulator,
        )
    rescale = tl.exp2(max_score - tl.max(max_score, 0)[None, :])
    return tl.sum(accumulator * (rescale / tl.sum(weight_sum * rescale, 0)[None, :])[:, :, None], 0)


@triton.jit
def _attend_to_cluster(query, source, width, globals_, skipped, key_count, KEYS: tl.constexpr):
    """Key indices cover the global tokens and then, after `skipped` tokens, the cluster's key range."""
    max_score = tl.full([query.shape[0]], -1e30, tl.float32)
    weight_sum, accumulator = tl.zeros_like(max_score), tl.zeros(query.shape, tl.float32)
    tail_start = key_count // KEYS * KEYS
    for start in range(0, tail_start, KEYS):
        indices = start + tl.arange(0, KEYS)
        tokens = tl.where(indices < globals_, indices, indices + skipped)
        max_score, weight_sum, accumulator = _accumulate_keys(
            query, source, width, tokens, None, max_score, weight_sum, accumulator
        )
    for start in tl.range(tail_start, key_count, KEYS // 2, num_stages=1):
        tail_indices = start + tl.arange(0, KEYS // 2)
        tail_tokens = tl.minimum(tail_indices, key_count - 1)
        tail_tokens = tl.where(tail_tokens < globals_, tail_tokens, tail_tokens + skipped)
        max_score, weight_sum, accumulator = _accumulate_keys(
            query, source, width, tail_tokens, tail_indices < key_count, max_score, weight_sum, accumulator
        )
    return accumulator / weight_sum[:, None]


@triton.jit
def frito_attention(
    qkv,  # [batch, tokens, 3, heads, HEAD]
    out,  # [batch, tokens, heads, HEAD]
    heads,
    rows,
    columns,
    globals_,
    r,
    v,
    HEAD: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    WARPS: tl.constexpr,
    GLOBAL_QUERIES: tl.constexpr,
    GLOBAL_KEYS: tl.constexpr,
    GLOBAL_STAGES: tl.constexpr,
):
    """One program is a tile of one cluster's queries, or of the global ones, in one head."""
    tile, head, batch = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    tokens, width = globals_ + rows * columns, heads * HEAD
    lanes = head * HEAD + tl.arange(0, HEAD)[None, :]
    source, target = qkv + batch * tokens * 3 * width + lanes, out + batch * tokens * width + lanes
    # The global queries have the most keys, so their tiles come first and start first.
    global_tiles, cluster_tiles = tl.cdiv(globals_, GLOBAL_QUERIES), tl.cdiv(r * columns, QUERIES)
    if tile < global_tiles:
        global_indices = (tile * GLOBAL_QUERIES + tl.arange(0, GLOBAL_QUERIES))[:, None]
        global_query = tl.load(source + tl.minimum(global_indices, globals_ - 1) * 3 * width)
        global_result = _attend_to_all(global_query, source, width, tokens, GLOBAL_KEYS, WARPS, GLOBAL_STAGES)
        tl.store(
            target + global_indices * width, global_result.to(out.dtype.element_ty), mask=global_indices < globals_
        )
    else:
        cluster = (tile - global_tiles) // cluster_tiles
        first = globals_ + cluster * r * columns + (tile - global_tiles) % cluster_tiles * QUERIES
        end = globals_ + tl.minimum((cluster + 1) * r, rows) * columns
        if first < end:  # a short last cluster leaves some tiles empty
            patches = (first + tl.arange(0, QUERIES))[:, None]
            query = tl.load(source + tl.minimum(patches, end - 1) * 3 * width)
            skipped = tl.maximum(cluster - v + 1, 0) * r * columns
            key_count = globals_ + tl.minimum((cluster + v) * r, rows) * columns - skipped
            result = _attend_to_cluster(query, source, width, globals_, skipped, key_count, KEYS)
            tl.store(target + patches * width, result.to(out.dtype.element_ty), mask=patches < end)


@triton.jit
def masked_conditional(
    x,  # [batch, channels, frames]
    kernel,  # [groups * size, 16 * slot_blocks, taps]: each group's weights for the features that it reads
    bias,  # [hidden]
    slope,  # [hidden]
    features,  # [groups, 16 * slot_blocks]: the channel in each slot, then -1
    units,  # [groups, size]: the hidden unit in each output slot, or -1
    y,  # [batch, hidden, results]
    batch,
    channels,
    frames,
    hidden,
    size,
    slot_blocks,
    taps,
    stride,
    UNITS: tl.constexpr,
    POSITIONS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """One program is a tile of one group's units at a tile of positions, indexed over the whole batch."""
    group = tl.program_id(2)
    results = (frames - taps) // stride + 1
    slots = slot_blocks * 16  # written so that the compiler knows rows of the kernel to be aligned
    live_slots = 0
    for first_slot in range(0, slots, 64):
        indices = first_slot + tl.arange(0, 64)
        live_slots += tl.sum((tl.load(features + group * slots + indices, indices < slots, -1) >= 0).to(tl.int32))

    positions = tl.program_id(0) * POSITIONS + tl.arange(0, POSITIONS)
    clamped = tl.minimum(positions, batch * results - 1)
    # Relative to the tile's first item, offsets fit in 32 bits at any batch size.
    first_item = tl.program_id(0) * POSITIONS // results
    item, result = clamped // results - first_item, clamped % results
    x += first_item.to(tl.int64) * channels * frames
    y += first_item.to(tl.int64) * hidden * results
    windows = (item * channels * frames + result * stride)[:, None]
    unit_slots = tl.program_id(1) * UNITS + tl.arange(0, UNITS)
    unit = tl.load(units + group * size + unit_slots, mask=unit_slots < size, other=-1)
    weight_rows = kernel + ((group * size + tl.minimum(unit_slots, size - 1)) * slots * taps)[None, :]

    z = tl.zeros([POSITIONS, UNITS], tl.float32)
    for start in range(0, live_slots * taps, DEPTH):
        depths = start + tl.arange(0, DEPTH)
        channel = tl.load(features + group * slots + tl.minimum(depths // taps, live_slots - 1))
        inputs = tl.load(x + (windows + (channel * frames + depths % taps)[None, :]))
        weights = tl.load(weight_rows + depths[:, None], mask=(depths < slots * taps)[:, None], other=0.0)
        z = tl.dot(inputs, weights, z, input_precision="ieee")

    is_used = unit >= 0
    z += tl.load(bias + unit, mask=is_used, other=0.0).to(tl.float32)[None, :]
    z = tl.where(z > 0, z, z * tl.load(slope + unit, mask=is_used, other=0.0).to(tl.float32)[None, :])
    target = y + ((item * hidden * results + result)[:, None] + (unit * results)[None, :])
    tl.store(target, z.to(y.dtype.element_ty), mask=(positions < batch * results)[:, None] & is_used[None, :])
