// c[m, n] = scale · a·b, or +=. What the matmul kernels share.
//
//   Nt   a[m, k] · b[n, k]ᵀ   a layer's output
//   Nn   a[m, k] · b[k, n]    its input's gradient
//   Tn   a[k, m]ᵀ · b[k, n]   its weight's gradient
//
// `b` is the `weights` operand, of any weight type. Both sides are fetched in blocks of 4 × 4: four vector loads along
// whichever way the rows lie, turned in registers if need be. Past this file the three products look the same.

override A_TRANSPOSED: bool = false;
override B_TRANSPOSED: bool = false;

// `thin` and `factor` belong to adapted.wgsl. A long product is cut into dispatches, each from its `first_group` on.
struct Params {
    a: Layout, weights: Layout, c: Layout, thin: Layout, factor: Layout,
    first_group: u32, k: u32, scale: f32, accumulate: u32, adapter_scale: f32,
}

@group(0) @binding(0) var<storage, read_write> a: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> c: array<vec4f>;

// Loads past an edge are moved back inside. Along m and n that only feeds sums which are never stored. Along k it
// would feed every sum, so those steps become zero.
fn within(block: mat4x4f, k_quad: u32, k: u32) -> mat4x4f {
    let inside = 4u * k_quad + LANES < vec4u(k);
    return mat4x4f(
        select(vec4f(), block[0], inside.x),
        select(vec4f(), block[1], inside.y),
        select(vec4f(), block[2], inside.z),
        select(vec4f(), block[3], inside.w),
    );
}

fn a_rows(row_quad: u32, col_quad: u32) -> mat4x4f {
    let rows = min(4u * row_quad + LANES, vec4u(p.a.rows - 1u));
    let index = at(p.a, 0u, min(col_quad, quads(p.a) - 1u)) + rows * p.a.stride;
    return mat4x4f(a[index.x], a[index.y], a[index.z], a[index.w]);
}

fn b_rows(row_quad: u32, col_quad: u32) -> mat4x4f {
    let rows = min(4u * row_quad + LANES, vec4u(p.weights.rows - 1u));
    let quad = min(col_quad, quads(p.weights) - 1u);
    return mat4x4f(
        weight_quad(rows.x, quad),
        weight_quad(rows.y, quad),
        weight_quad(rows.z, quad),
        weight_quad(rows.w, quad),
    );
}

// The next two turn four rows of a side into a block whose `[i]` holds four neighbours along m or n, at step
// 4 · k_quad + i. They serve the whole quads of k; `a_block` and `b_block` (plain.wgsl, adapted.wgsl) serve any.
fn a_steps(m_quad: u32, k_quad: u32) -> mat4x4f {
    if A_TRANSPOSED { return a_rows(k_quad, m_quad); }
    return transpose(a_rows(m_quad, k_quad));
}

fn b_steps(n_quad: u32, k_quad: u32) -> mat4x4f {
    if B_TRANSPOSED { return transpose(b_rows(n_quad, k_quad)); }
    return b_rows(k_quad, n_quad);
}

// Where this workgroup's square of `c` starts, in quads. Workgroups that run together share their weights in the cache.
fn own_corner(grid: Grid, side: u32) -> vec2u {
    let tiles_down = div_ceil(p.c.rows, side);
    let tile = p.first_group + group_index(grid);
    return side / 4u * vec2u(tile % tiles_down, tile / tiles_down);
}

// An invocation's 8 × 8 sums, as four blocks whose `[i]` is a row. Never indexed by a variable, they stay in registers.
struct Sums { top_left: mat4x4f, top_right: mat4x4f, bottom_left: mat4x4f, bottom_right: mat4x4f }

fn add_outer(sums: mat4x4f, along_m: vec4f, along_n: vec4f) -> mat4x4f {
    return mat4x4f(
        fma(along_m.xxxx, along_n, sums[0]),
        fma(along_m.yyyy, along_n, sums[1]),
        fma(along_m.zzzz, along_n, sums[2]),
        fma(along_m.wwww, along_n, sums[3]),
    );
}

// One step along k: 64 multiply-adds from four vectors.
fn add_step(sums: Sums, top: vec4f, bottom: vec4f, left: vec4f, right: vec4f) -> Sums {
    return Sums(
        add_outer(sums.top_left, top, left),
        add_outer(sums.top_right, top, right),
        add_outer(sums.bottom_left, bottom, left),
        add_outer(sums.bottom_right, bottom, right),
    );
}

fn store(row: u32, quad: u32, sum: vec4f) {
    if row >= p.c.rows || quad >= quads(p.c) { return; }
    let i = at(p.c, row, quad);
    var value = p.scale * sum;
    if p.accumulate != 0u || !all(live(p.c, quad)) {
        let old = c[i];
        value = select(old, select(value, old + value, p.accumulate != 0u), live(p.c, quad));
    }
    c[i] = value;
}

fn store_block(m_quad: u32, n_quad: u32, sums: mat4x4f) {
    store(4u * m_quad, n_quad, sums[0]);
    store(4u * m_quad + 1u, n_quad, sums[1]);
    store(4u * m_quad + 2u, n_quad, sums[2]);
    store(4u * m_quad + 3u, n_quad, sums[3]);
}
