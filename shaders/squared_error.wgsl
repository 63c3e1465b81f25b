// The weighted squared error of prediction[n, cols], and its gradient, which replaces the prediction:
//
//   loss = weight · Σ (prediction − wanted)²        d_prediction = 2 · loss_scale · weight · (prediction − wanted)
//
// `stats` gets (Σ, 1, 0, weight), which `loss_sum` in loss.wgsl reads as that loss. A row is one step of a robot's
// actions, a few quads, so an invocation owns all of it.

struct Params { wanted: Layout, weight: Layout, prediction: Layout, stats: Layout, loss_scale: f32 }

@group(0) @binding(0) var<storage, read_write> wanted: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> prediction: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> stats: array<vec4f>;

@compute @workgroup_size(256)
fn squared_error(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = 256u * group_index(grid) + thread;
    if row >= p.prediction.rows { return; }
    let weight = weights[word_at(p.weight, row, 0u)];
    var squares = vec4f();
    for (var quad = 0u; quad < quads(p.prediction); quad++) {
        let i = at(p.prediction, row, quad);
        let predicted = prediction[i];
        let error = masked(p.prediction, quad, predicted - wanted[at(p.wanted, row, quad)]);
        squares += error * error;
        prediction[i] = select(predicted, 2.0 * p.loss_scale * weight * error, live(p.prediction, quad));
    }
    stats[at(p.stats, row, 0u)] = vec4f(total(squares), 1.0, 0.0, weight);
}
