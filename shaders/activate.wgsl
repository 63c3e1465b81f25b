// y = f(x), or with `backward`, x becomes its gradient dy · f′(x), where `y` holds dy. An invocation owns one quad.

struct Params { x: Layout, y: Layout, gelu: u32, backward: u32 }

#quads 0 x
#quads 1 y

@compute @workgroup_size(256)
fn plain_activation(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let f = activate(load_x(own.row, own.quad));
    if p.backward != 0u {
        store_x(own.row, own.quad, load_y(own.row, own.quad) * f.slope);
    } else {
        store_y(own.row, own.quad, f.value);
    }
}
