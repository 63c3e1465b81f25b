// RMS norm of the rows of x[n, cols], with g = weight + weight_offset. A workgroup owns one row.
//
//   r  = 1 / sqrt(mean(x²) + epsilon)
//   y  = x · r · g
//   dx = r · (dy · g − x · r² · mean(dy · g · x))
//
// Only `x` is kept: the backward pass reads the whole row anyway, so it finds r again. It leaves r in
// `inverse_rms[n, 1]` for the weight's gradient, which sums down the columns (columns.wgsl).

// `result` is y in the forward pass and dx in the backward pass. `saved` is a narrower copy of `x`, if one is wanted.
struct Params {
    x: Layout, weight: Layout, result: Layout, dy: Layout, inverse_rms: Layout, saved: Layout,
    epsilon: f32, weight_offset: f32, accumulate: u32,
}

#quads 0 x
@group(0) @binding(1) var<storage, read_write> weight: array<vec4f>;
#quads 2 result
@group(0) @binding(3) var<storage, read_write> dy: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> inverse_rms: array<f32>;
#quads 5 saved

const THREADS = 64u;

fn gain(quad: u32) -> vec4f {
    return weight[at(p.weight, 0u, quad)] + p.weight_offset;
}

fn inverse_root(sum_of_squares: f32) -> f32 {
    return inverseSqrt(sum_of_squares / f32(p.x.cols) + p.epsilon);
}

fn store(row: u32, quad: u32, fresh: vec4f) {
    var value = fresh;
    if p.accumulate != 0u { value += load_result(row, quad); }
    store_result(row, quad, value);
}

// y = x − mean(x), after which the RMS norm is a layer norm. It is a projection, and so its own backward pass.
@compute @workgroup_size(THREADS)
fn center(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(grid);
    if row >= p.x.rows { return; }
    var sums = vec4f();
    for (var quad = thread; quad < quads(p.x); quad += THREADS) { sums += masked(p.x, quad, load_x(row, quad)); }
    let mean = sum_all(thread, sums) / f32(p.x.cols);
    for (var quad = thread; quad < quads(p.x); quad += THREADS) { store(row, quad, load_x(row, quad) - mean); }
}

@compute @workgroup_size(THREADS)
fn rms_norm(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(grid);
    if row >= p.x.rows { return; }
    var squares = vec4f();
    var peaks = vec4f();
    for (var quad = thread; quad < quads(p.x); quad += THREADS) {
        let value = load_x(row, quad);
        squares += masked(p.x, quad, value * value);
        peaks = max(peaks, masked(p.x, quad, abs(value * gain(quad))));
        store_saved(row, quad, value);
    }
    let r = inverse_root(sum_all(thread, squares));
    if result_is_scaled { scale_result(row, exponent_of(r * max_all(thread, peaks)), thread); }
    for (var quad = thread; quad < quads(p.x); quad += THREADS) {
        store(row, quad, load_x(row, quad) * r * gain(quad));
    }
}

@compute @workgroup_size(THREADS)
fn rms_norm_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(grid);
    if row >= p.x.rows { return; }
    var squares = vec4f();
    var products = vec4f();
    for (var quad = thread; quad < quads(p.x); quad += THREADS) {
        let value = load_x(row, quad);
        squares += masked(p.x, quad, value * value);
        products += masked(p.x, quad, dy[at(p.dy, row, quad)] * gain(quad) * value);
    }
    let sums = sum_lanes(thread, vec4f(total(squares), total(products), 0.0, 0.0));
    let r = inverse_root(sums.x);
    let along_x = r * r * sums.y / f32(p.x.cols);
    for (var quad = thread; quad < quads(p.x); quad += THREADS) {
        store(row, quad, r * (dy[at(p.dy, row, quad)] * gain(quad) - load_x(row, quad) * along_x));
    }
    if thread == 0u { inverse_rms[word_at(p.inverse_rms, row, 0u)] = r; }
}
