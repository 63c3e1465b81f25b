// One file of this folder is joined to each kernel that reads weights. Each binds `weights` and gives
// `weight_quad(row, quad)`: four neighbours, widened to f32. Lanes in the padding may be anything.

@group(0) @binding(1) var<storage, read_write> weights: array<vec4f>;

fn weight_quad(row: u32, quad: u32) -> vec4f {
    return weights[at(p.weights, row, quad)];
}
