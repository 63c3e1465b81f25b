// What every kernel starts with: how operands are addressed, and arithmetic that is safe on any device.
//
// Each family of kernels numbers its operands from binding 0, and declares a uniform `Params` that holds one `Layout`
// an operand, in the same order, and then its scalars. The twin of each is in crates/gpu/src/lower.rs.
//
// A "quad" is four neighbours in a row. Rows start on 16 bytes, so a quad of f32 is one vector load. The last quad of
// a row may reach into padding, which can hold NaN: mask it with `select`, never by multiplying with zero.

@group(0) @binding(15) var<uniform> p: Params;

// Where a `[rows, cols]` operand lies in its binding. `offset` and `stride` count 16 bytes.
struct Layout { offset: u32, stride: u32, rows: u32, cols: u32 }

// One dimension of a dispatch holds only 65,535 workgroups, so a longer list of them is folded into rows of FOLD. The
// fold can leave some over: every kernel checks its range. The width is a constant because DX12's translation gets
// `num_workgroups` wrong.
struct Grid { @builtin(workgroup_id) id: vec3u }
const FOLD = 4096u;

// Twins of the types in crates/ops/src/op.rs.
struct Token { id: u32, position: u32, first_key: u32, end_key: u32 }
struct Target { row: u32, id: u32, weight: f32, padding: u32 }
struct Metrics { loss_sum: f32, grad_norm: f32, clip_factor: f32, skip: f32 }
const LOG_ZERO = -1e30f;

const LANES = vec4u(0u, 1u, 2u, 3u);

fn group_index(grid: Grid) -> u32 {
    return grid.id.y * FOLD + grid.id.x;
}

fn div_ceil(a: u32, b: u32) -> u32 {
    return (a + b - 1u) / b;
}

fn quads(m: Layout) -> u32 {
    return (m.cols + 3u) / 4u;
}

// The index of a quad, in an array of 16-byte elements.
fn at(m: Layout, row: u32, quad: u32) -> u32 {
    return m.offset + row * m.stride + quad;
}

// The index of one element, in an array of 4-byte elements.
fn word_at(m: Layout, row: u32, col: u32) -> u32 {
    return 4u * at(m, row, 0u) + col;
}

// Which lanes of a quad are elements, not padding.
fn live(m: Layout, quad: u32) -> vec4<bool> {
    return 4u * quad + LANES < vec4u(m.cols);
}

fn masked(m: Layout, quad: u32, value: vec4f) -> vec4f {
    return select(vec4f(), value, live(m, quad));
}

struct Cell { row: u32, quad: u32 }

// The quad that an invocation owns, in kernels that give one to each. Its row may lie past the end.
fn cell(m: Layout, index: u32) -> Cell {
    let row = index / quads(m);
    return Cell(row, index - row * quads(m));
}

fn total(value: vec4f) -> f32 {
    return (value.x + value.y) + (value.z + value.w);
}

fn largest(value: vec4f) -> f32 {
    return max(max(value.x, value.y), max(value.z, value.w));
}

// A compiler may assume that `x == x`, but it cannot argue with the bits.
fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u;
}

// exp(x) for x ≤ 0, down to LOG_ZERO and beyond. The built-in's error bound grows with |x|.
fn decay(x: vec4f) -> vec4f {
    return select(exp(x), vec4f(), x < vec4f(-87.0));
}

// The built-in overflows to NaN on some devices. Near zero the quotient cancels, so a series takes over.
fn safe_tanh(x: vec4f) -> vec4f {
    let e = decay(-2.0 * abs(x));
    let far = (1.0 - e) / (1.0 + e);
    let s = x * x;
    let near = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * (62.0 / 2835.0))));
    return select(select(far, -far, x < vec4f()), near, abs(x) < vec4f(0.25));
}

// cap · tanh(x / cap). A cap of 0 stands for none.
fn soft_cap(x: vec4f, cap: f32) -> vec4f {
    if cap == 0.0 { return x; }
    return cap * safe_tanh(x / cap);
}

// The derivative of `soft_cap`, from its result: 1 − tanh².
fn soft_cap_slope(capped: vec4f, cap: f32) -> vec4f {
    if cap == 0.0 { return vec4f(1.0); }
    let t = capped / cap;
    return 1.0 - t * t;
}
