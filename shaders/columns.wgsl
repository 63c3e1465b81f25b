// The gradients of what all tokens share: sums down the columns of dy[n, cols], added to gradient[1, cols].
//
//   bias_backward              Σ dy[i]
//   rms_norm_weight_backward   Σ dy[i] · x[i] · inverse_rms[i]
//   magnitude_backward         Σ dy[i] · x[i] / norms      (`factors` holds inverse_rms[n, 1] or norms[1, cols])
//
// A workgroup owns 8 quads. 32 invocations share each of them, and each takes every 32nd row.

struct Params { dy: Layout, gradient: Layout, x: Layout, factors: Layout }

@group(0) @binding(0) var<storage, read_write> dy: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> gradient: array<vec4f>;
#quads 2 x
@group(0) @binding(3) var<storage, read_write> factors: array<f32>;

const THREADS = 256u;
const WIDTH = 8u;

fn add_to_gradient(thread: u32, quad: u32, part: vec4f) {
    let sum = sum_columns(thread, part, WIDTH);
    if thread >= WIDTH || quad >= quads(p.dy) { return; }
    let i = at(p.gradient, 0u, quad);
    gradient[i] = select(gradient[i], gradient[i] + sum, live(p.dy, quad));
}

@compute @workgroup_size(THREADS)
fn bias_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = WIDTH * group_index(grid) + thread % WIDTH;
    var sum = vec4f();
    for (var row = thread / WIDTH; row < p.dy.rows && quad < quads(p.dy); row += THREADS / WIDTH) {
        sum += dy[at(p.dy, row, quad)];
    }
    add_to_gradient(thread, quad, sum);
}

@compute @workgroup_size(THREADS)
fn rms_norm_weight_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = WIDTH * group_index(grid) + thread % WIDTH;
    var sum = vec4f();
    for (var row = thread / WIDTH; row < p.dy.rows && quad < quads(p.dy); row += THREADS / WIDTH) {
        sum += dy[at(p.dy, row, quad)] * load_x(row, quad) * factors[word_at(p.factors, row, 0u)];
    }
    add_to_gradient(thread, quad, sum);
}

@compute @workgroup_size(THREADS)
fn magnitude_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quad = WIDTH * group_index(grid) + thread % WIDTH;
    let j = word_at(p.factors, 0u, 4u * min(quad, quads(p.dy) - 1u));
    var sum = vec4f();
    for (var row = thread / WIDTH; row < p.dy.rows && quad < quads(p.dy); row += THREADS / WIDTH) {
        sum += dy[at(p.dy, row, quad)] * load_x(row, quad);
    }
    add_to_gradient(thread, quad, sum / vec4f(factors[j], factors[j + 1u], factors[j + 2u], factors[j + 3u]));
}
