// Moves rows from `x` to `y`. An invocation owns one quad.
//
//   copy              y[i] = x[i], or +=. With a stride of 0 every row of `x` is the same, which adds a bias.
//   gather            y[i] = x[targets[i].row]
//   gather_backward   y[targets[i].row] = x[i]. No two targets share a row, so no two invocations share a quad.

struct Params { x: Layout, y: Layout, targets: Layout, accumulate: u32 }

@group(0) @binding(0) var<storage, read_write> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> targets: array<Target>;

fn move_quad(x_row: u32, y_row: u32, quad: u32) {
    let i = at(p.y, y_row, quad);
    var value = x[at(p.x, x_row, quad)];
    if p.accumulate != 0u { value += y[i]; }
    if !all(live(p.y, quad)) { value = select(y[i], value, live(p.y, quad)); }
    y[i] = value;
}

@compute @workgroup_size(256)
fn copy(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row < p.y.rows { move_quad(own.row, own.row, own.quad); }
}

@compute @workgroup_size(256)
fn gather(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row < p.y.rows { move_quad(targets[at(p.targets, own.row, 0u)].row, own.row, own.quad); }
}

@compute @workgroup_size(256)
fn gather_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.x, 256u * group_index(grid) + thread);
    if own.row < p.x.rows { move_quad(own.row, targets[at(p.targets, own.row, 0u)].row, own.quad); }
}
