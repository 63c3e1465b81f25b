// Sets every word of `y`. An invocation owns 16 bytes. The value travels as bits, so that a NaN arrives intact.

struct Params { y: Layout, bits: u32 }

@group(0) @binding(0) var<storage, read_write> y: array<vec4u>;

@compute @workgroup_size(256)
fn fill(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row < p.y.rows { y[at(p.y, own.row, own.quad)] = vec4u(p.bits); }
}
