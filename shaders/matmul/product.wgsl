// c[m, n] = scale · a·b, or +=. What all the matmul kernels share.
//
//   Nt   a[m, k] · b[n, k]ᵀ   a layer's output        B_TRANSPOSED
//   Nn   a[m, k] · b[k, n]    its input's gradient
//   Tn   a[k, m]ᵀ · b[k, n]   its weight's gradient   A_TRANSPOSED

// `thin` and `factor` are an adapter's. A long product is cut into dispatches, each from its `first_group` on.
struct Params {
    a: Layout, b: Layout, c: Layout, thin: Layout, factor: Layout, peak: Layout,
    first_group: u32, k: u32, scale: f32, accumulate: u32, adapter_scale: f32,
}

#quads 2 c

// Where this workgroup's square of `c` starts, in quads. Workgroups that run together share their weights in the cache.
fn own_corner(grid: Grid, side: u32) -> vec2u {
    let tiles_down = div_ceil(p.c.rows, side);
    let tile = p.first_group + group_index(grid);
    return side / 4u * vec2u(tile % tiles_down, tile / tiles_down);
}

fn store(row: u32, quad: u32, sum: vec4f) {
    if row >= p.c.rows || quad >= quads(p.c) { return; }
    var value = p.scale * sum;
    if p.accumulate != 0u { value += load_c(row, quad); }
    store_c(row, quad, value);
}
