// The entry point of a kernel that gives `fresh(row, quad)`, the value of each quad of `y`. An invocation owns one.

@compute @workgroup_size(256)
fn ENTRY(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row < p.y.rows { store_y(own.row, own.quad, fresh(own.row, own.quad)); }
}
