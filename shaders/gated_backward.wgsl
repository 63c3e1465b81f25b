// The gradients of gated.wgsl.

#quads 3 dy
#quads 4 d_gate
#quads 5 d_up

struct Gradients { gate: vec4f, up: vec4f, y: vec4f }

fn gradients(row: u32, quad: u32) -> Gradients {
    let f = activate(load_gate(row, quad));
    let up = load_up(row, quad);
    let dy = load_dy(row, quad);
    return Gradients(dy * up * f.slope, dy * f.value, f.value * up);
}

// In f32, they replace `gate` and `up`. An invocation owns one quad.
@compute @workgroup_size(THREADS)
fn gated_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.dy, THREADS * group_index(grid) + thread);
    if own.row >= p.dy.rows { return; }
    let found = gradients(own.row, own.quad);
    store_gate(own.row, own.quad, found.gate);
    store_up(own.row, own.quad, found.up);
}

// In mixed precision, each gets a row with a scale, as in each_row.wgsl. With `gate` and `up` at hand, `y` costs only
// its store, so it need not be kept for the next projection's gradient.
@compute @workgroup_size(THREADS)
fn gated_backward_into(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(grid);
    if row >= p.dy.rows { return; }
    var own = vec3i(EXPONENT_OF_ZERO);
    for (var quad = thread; quad < quads(p.dy); quad += THREADS) {
        let found = gradients(row, quad);
        own.x = max(own.x, exponent_of(masked(p.dy, quad, found.gate)));
        own.y = max(own.y, exponent_of(masked(p.dy, quad, found.up)));
        own.z = max(own.z, exponent_of(masked(p.dy, quad, found.y)));
    }
    let exponents = vec4i(max_all(thread, vec4f(own.xyzz)));
    scale_d_gate(row, exponents.x, thread);
    scale_d_up(row, exponents.y, thread);
    scale_y(row, exponents.z, thread);
    for (var quad = thread; quad < quads(p.dy); quad += THREADS) {
        let found = gradients(row, quad);
        store_d_gate(row, quad, found.gate);
        store_d_up(row, quad, found.up);
        store_y(row, quad, found.y);
    }
}
