// The optimizers. An invocation owns one quad of `weight`. With g = grad · clip_factor, AdamW at step t is
//
//   m = β₁ m + (1 − β₁) g        v = β₂ v + (1 − β₂) g²
//   weight −= rate · (weight_decay · weight + (m / (1 − β₁ᵗ)) / (sqrt(v / (1 − β₂ᵗ)) + ε))
//
// Each optimizer clears `grad` for the next step. When `metrics.skip` is set, that is all it does.

// The host works out the terms near 1 in f64: `m_gain` is 1 − β₁, `m_correction` is 1 / (1 − β₁ᵗ), and `v_correction`
// is 1 / sqrt(1 − β₂ᵗ).
struct Params {
    metrics: Layout, weight: Layout, grad: Layout, m: Layout, v: Layout,
    rate: f32, weight_decay: f32, m_gain: f32, v_gain: f32, m_correction: f32, v_correction: f32, epsilon: f32,
}

@group(0) @binding(0) var<storage, read_write> metrics: array<Metrics>;
@group(0) @binding(1) var<storage, read_write> weight: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> grad: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> m: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> v: array<vec4f>;
// The same two operands, as `adamw8` sees them.
@group(0) @binding(3) var<storage, read_write> m_words: array<u32>;
@group(0) @binding(4) var<storage, read_write> v_words: array<u32>;

fn skipped() -> bool {
    return metrics[p.metrics.offset].skip != 0.0;
}

fn take_gradient(own: Cell) -> vec4f {
    let i = at(p.grad, own.row, own.quad);
    let value = grad[i];
    grad[i] = select(value, vec4f(), live(p.weight, own.quad));
    return value * metrics[p.metrics.offset].clip_factor;
}

fn descend(own: Cell, direction: vec4f) {
    let i = at(p.weight, own.row, own.quad);
    let old = weight[i];
    weight[i] = select(old, old - p.rate * (direction + p.weight_decay * old), live(p.weight, own.quad));
}

struct Moments { m: vec4f, v: vec4f }

// Moves the weight, and returns the new moments.
fn adam_step(own: Cell, g: vec4f, old: Moments) -> Moments {
    let now = Moments(old.m + p.m_gain * (g - old.m), old.v + p.v_gain * (g * g - old.v));
    descend(own, now.m * p.m_correction / (sqrt(now.v) * p.v_correction + p.epsilon));
    return now;
}

@compute @workgroup_size(256)
fn sgd(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.weight, 256u * group_index(grid) + thread);
    if own.row >= p.weight.rows { return; }
    let g = take_gradient(own);
    if !skipped() { descend(own, g); }
}

@compute @workgroup_size(256)
fn adamw(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.weight, 256u * group_index(grid) + thread);
    if own.row >= p.weight.rows { return; }
    let g = take_gradient(own);
    if skipped() { return; }
    let i = at(p.m, own.row, own.quad);
    let j = at(p.v, own.row, own.quad);
    let old = Moments(m[i], v[j]);
    let now = adam_step(own, g, old);
    m[i] = select(old.m, now.m, live(p.weight, own.quad));
    v[j] = select(old.v, now.v, live(p.weight, own.quad));
}

var<workgroup> peaks: array<vec2f, 256>;

fn pack_bytes(codes: vec4u) -> u32 {
    let placed = (codes & vec4u(255u)) << (8u * LANES);
    return placed.x | placed.y | placed.z | placed.w;
}

// AdamW with a byte for each moment. A row holds 16 words of codes for each block of 64, then one scale a block:
//
//   m = scale · c · |c|, with c = signed code / 127        v = scale · (unsigned code / 255)⁴
//
// A scale is its block's largest magnitude, which the block's 16 invocations agree on in workgroup memory.
@compute @workgroup_size(256)
fn adamw8(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let code_words = 16u * div_ceil(p.weight.cols, 64u);
    let index = 256u * group_index(grid) + thread;
    let own = Cell(index / code_words, index % code_words);
    let inside = own.row < p.weight.rows && own.quad < quads(p.weight);
    let starts = vec2u(word_at(p.m, own.row, 0u), word_at(p.v, own.row, 0u));
    let code_at = starts + own.quad;
    let scale_at = starts + code_words + own.quad / 16u;

    var now = Moments();
    if inside {
        let g = take_gradient(own);
        if !skipped() {
            let c = vec4f(bitcast<vec4i>(vec4u(m_words[code_at.x]) << (24u - 8u * LANES)) >> vec4u(24u)) / 127.0;
            let u = vec4f((vec4u(v_words[code_at.y]) >> (8u * LANES)) & vec4u(255u)) / 255.0;
            let scales = bitcast<vec2f>(vec2u(m_words[scale_at.x], v_words[scale_at.y]));
            now = adam_step(own, g, Moments(scales.x * c * abs(c), scales.y * (u * u) * (u * u)));
            now = Moments(masked(p.weight, own.quad, now.m), masked(p.weight, own.quad, now.v));
        }
    }
    peaks[thread] = vec2f(largest(abs(now.m)), largest(now.v));
    workgroupBarrier();
    storageBarrier(); // all have read the old scales before one writes the new
    if !inside || skipped() { return; }

    var scales = vec2f();
    for (var i = 0u; i < 16u; i++) { scales = max(scales, peaks[thread / 16u * 16u + i]); }
    let divisors = select(vec2f(1.0), scales, scales > vec2f());
    let m_codes = vec4i(sign(now.m) * round(127.0 * sqrt(abs(now.m) / divisors.x)));
    // A `v` rounded down to 0 would let the next step divide by ε alone.
    let v_codes = max(vec4u(round(255.0 * sqrt(sqrt(now.v / divisors.y)))), vec4u(now.v > vec4f()));
    let padding = pack_bytes(select(vec4u(255u), vec4u(), live(p.weight, own.quad)));
    m_words[code_at.x] = (m_words[code_at.x] & padding) | pack_bytes(bitcast<vec4u>(m_codes));
    v_words[code_at.y] = (v_words[code_at.y] & padding) | pack_bytes(v_codes);
    if thread % 16u == 0u {
        m_words[scale_at.x] = bitcast<u32>(scales.x);
        v_words[scale_at.y] = bitcast<u32>(scales.y);
    }
}

// The weights' moving average, which stands in the place of `m`: average += m_gain · (weight − average).
@compute @workgroup_size(256)
fn ema(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.weight, 256u * group_index(grid) + thread);
    if own.row >= p.weight.rows || skipped() { return; }
    let i = at(p.m, own.row, own.quad);
    let old = m[i];
    m[i] = select(old, old + p.m_gain * (weight[at(p.weight, own.row, own.quad)] - old), live(p.weight, own.quad));
}
