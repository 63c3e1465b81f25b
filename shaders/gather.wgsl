// Moves the rows of the trained positions. An invocation owns one quad.
//
//   gather            y[i] = x[targets[i].row]
//   gather_backward   y[targets[i].row] = x[i]. No two targets share a row, so no two invocations share a quad.

struct Params { x: Layout, y: Layout, targets: Layout }

#quads 0 x
#quads 1 y
@group(0) @binding(2) var<storage, read_write> targets: array<Target>;

@compute @workgroup_size(256)
fn gather(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row < p.y.rows { store_y(own.row, own.quad, load_x(targets[at(p.targets, own.row, 0u)].row, own.quad)); }
}

@compute @workgroup_size(256)
fn gather_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.x, 256u * group_index(grid) + thread);
    if own.row < p.x.rows { store_y(targets[at(p.targets, own.row, 0u)].row, own.quad, load_x(own.row, own.quad)); }
}
