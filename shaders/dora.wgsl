// DoRA keeps only the direction of each row of the adapted weight, and learns its length apart.
//
//   row_norms   norms[j] = ‖weights[j] + x[j]‖, where `x` is the adapter's product. A workgroup owns a row.
//   rescale     y[i, j] = x[i, j] · magnitude[j] / norms[j]. An invocation owns one quad.
//
// The norms count as constants in the backward pass, so `rescale` also gives the gradient of `x`. That of the
// magnitudes is in columns.wgsl.

struct Params { x: Layout, weights: Layout, norms: Layout, magnitude: Layout, y: Layout }

@group(0) @binding(0) var<storage, read_write> x: array<vec4f>;
#quads 1 weights
@group(0) @binding(2) var<storage, read_write> norms: array<f32>;
@group(0) @binding(3) var<storage, read_write> magnitude: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> y: array<vec4f>;

const THREADS = 256u;
const SMALLEST_NORM = 1e-18f;

@compute @workgroup_size(THREADS)
fn row_norms(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(grid);
    if row >= p.x.rows { return; }
    var squares = vec4f();
    for (var quad = thread; quad < quads(p.x); quad += THREADS) {
        let adapted = masked(p.x, quad, load_weights(row, quad) + x[at(p.x, row, quad)]);
        squares += adapted * adapted;
    }
    let sum = sum_all(thread, squares);
    if thread == 0u { norms[word_at(p.norms, 0u, row)] = max(sqrt(sum), SMALLEST_NORM); }
}

@compute @workgroup_size(THREADS)
fn rescale(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, THREADS * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let j = word_at(p.norms, 0u, 4u * own.quad);
    let lengths = vec4f(norms[j], norms[j + 1u], norms[j + 2u], norms[j + 3u]);
    let factor = magnitude[at(p.magnitude, 0u, own.quad)] / lengths;
    let i = at(p.y, own.row, own.quad);
    y[i] = select(y[i], x[at(p.x, own.row, own.quad)] * factor, live(p.y, own.quad));
}
