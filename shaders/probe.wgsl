// Runs a long loop whose result the host can check, since some drivers end loops early and say nothing.
// Each step needs the last, so that no compiler can shorten it.

struct Params { result: Layout, steps: u32 }

@group(0) @binding(0) var<storage, read_write> result: array<u32>;

@compute @workgroup_size(1)
fn probe() {
    var state = 0u;
    for (var step = 0u; step < p.steps; step++) { state = (31u * state) ^ step; }
    result[word_at(p.result, 0u, 0u)] = state;
}
