// The norm of all gradients together, and what follows from it. It stays on the device, in `metrics`, so that the
// update need not wait for the host.

struct Params { partials: Layout, x: Layout, metrics: Layout, clip: f32 }

@group(0) @binding(0) var<storage, read_write> partials: array<f32>;
@group(0) @binding(1) var<storage, read_write> x: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> metrics: array<Metrics>;

// Also the number of partials: the twin of PARTIALS in crates/ops/src/op.rs.
const THREADS = 256u;

// Adds Σ x² to the partials. A workgroup owns one of them, and the workgroups take turns along `x`.
@compute @workgroup_size(THREADS)
fn sum_squares(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    var squares = vec4f();
    // With fewer workgroups than partials, one turn takes all of `x`.
    for (var i = THREADS * grid.id.x + thread; i < p.x.rows * quads(p.x); i += THREADS * p.partials.cols) {
        let own = cell(p.x, i);
        let value = x[at(p.x, own.row, own.quad)];
        squares += masked(p.x, own.quad, value * value);
    }
    let sum = sum_all(thread, squares);
    if thread == 0u { partials[word_at(p.partials, 0u, grid.id.x)] += sum; }
}

// One workgroup.
@compute @workgroup_size(THREADS)
fn clip_gradients(@builtin(local_invocation_index) thread: u32) {
    let sum = sum_all(thread, vec4f(partials[word_at(p.partials, 0u, thread)], 0.0, 0.0, 0.0));
    if thread != 0u { return; }
    let loss_sum = metrics[p.metrics.offset].loss_sum;
    let norm = select(sum, sqrt(sum), is_finite(sum));
    let factor = select(1.0, min(1.0, p.clip / (norm + 1e-6)), p.clip > 0.0);
    let sound = is_finite(sum) && is_finite(loss_sum);
    metrics[p.metrics.offset] = Metrics(loss_sum, norm, factor, f32(!sound));
}
