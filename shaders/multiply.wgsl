// y = a · (b + offset), or +=, on [n, cols]. Where `b` is [n, 1], it holds one factor for each row. An invocation owns
// one quad.

struct Params { a: Layout, b: Layout, y: Layout, offset: f32, accumulate: u32 }

@group(0) @binding(0) var<storage, read_write> a: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> b: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> y: array<vec4f>;

fn factor(own: Cell) -> vec4f {
    if p.b.cols == 1u { return b[at(p.b, own.row, 0u)].xxxx; }
    return b[at(p.b, own.row, own.quad)];
}

@compute @workgroup_size(256)
fn multiply(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let i = at(p.y, own.row, own.quad);
    var value = a[at(p.a, own.row, own.quad)] * (factor(own) + p.offset);
    if p.accumulate != 0u { value += y[i]; }
    if !all(live(p.y, own.quad)) { value = select(y[i], value, live(p.y, own.quad)); }
    y[i] = value;
}
