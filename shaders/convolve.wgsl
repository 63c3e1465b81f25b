// A short causal convolution of each column. `y` is a block of tokens and `x` a range of tokens up to it, so a block's
// first tokens take one more dispatch, with the block before. In the backward kernels, `y` holds its own gradient, and
// `x` or `weight` the gradient that is added to.

struct Params {
    tokens: Layout, weight: Layout, x: Layout, y: Layout,
    taps: u32, first_output: u32, first_input: u32,
}

@group(0) @binding(0) var<storage, read_write> tokens: array<Token>;
@group(0) @binding(1) var<storage, read_write> weight: array<f32>;
@group(0) @binding(2) var<storage, read_write> x: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

const THREADS = 256u;

// The row of `x` that this row of `y` has under `tap`. It wraps past the end of `x` if it lies before its start.
fn input_of(output: u32, tap: u32) -> u32 {
    return p.first_output + output + tap - (p.taps - 1u) - p.first_input;
}

// A token does not see past the start of its own row of the data.
fn is_seen(output: u32, input: u32) -> bool {
    return output < p.y.rows && input < p.x.rows && p.first_input + input >= tokens[at(p.tokens, output, 0u)].first_key;
}

fn tap_at(col: u32, tap: u32) -> u32 {
    return word_at(p.weight, 0u, col * p.taps + tap);
}

// An invocation owns one element of `y`.
@compute @workgroup_size(THREADS)
fn convolve(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = THREADS * group_index(grid) + thread;
    let output = index / p.y.cols;
    let col = index % p.y.cols;
    if output >= p.y.rows { return; }

    var sum = y[word_at(p.y, output, col)];
    for (var tap = 0u; tap < p.taps; tap++) {
        let input = input_of(output, tap);
        if is_seen(output, input) { sum += weight[tap_at(col, tap)] * x[word_at(p.x, input, col)]; }
    }
    y[word_at(p.y, output, col)] = sum;
}

// An invocation owns one element of the gradient of `x`.
@compute @workgroup_size(THREADS)
fn convolve_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = THREADS * group_index(grid) + thread;
    let input = index / p.x.cols;
    let col = index % p.x.cols;
    if input >= p.x.rows { return; }

    var sum = x[word_at(p.x, input, col)];
    for (var tap = 0u; tap < p.taps; tap++) {
        let output = input - input_of(0u, tap);
        if is_seen(output, input) { sum += weight[tap_at(col, tap)] * y[word_at(p.y, output, col)]; }
    }
    x[word_at(p.x, input, col)] = sum;
}

// An invocation owns one weight's gradient. Neighbours take neighbouring columns, so that they read together.
@compute @workgroup_size(THREADS)
fn convolve_weight_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = THREADS * group_index(grid) + thread;
    let tap = index / p.y.cols;
    let col = index % p.y.cols;
    if tap >= p.taps { return; }

    var sum = 0.0;
    for (var output = 0u; output < p.y.rows; output++) {
        let input = input_of(output, tap);
        if is_seen(output, input) { sum += y[word_at(p.y, output, col)] * x[word_at(p.x, input, col)]; }
    }
    weight[tap_at(col, tap)] += sum;
}
