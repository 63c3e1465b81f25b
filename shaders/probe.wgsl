// Runs a loop whose result the host can check, since some drivers end long loops early and say nothing. Each step needs
// the last, so that no compiler can shorten it. Each workgroup starts from its own number, which checks the numbering.

struct Params { results: Layout, steps: u32 }

@group(0) @binding(0) var<storage, read_write> results: array<u32>;

@compute @workgroup_size(1)
fn probe(grid: Grid) {
    let group = group_index(grid);
    if group >= p.results.cols { return; }
    var state = group;
    for (var step = 0u; step < p.steps; step++) { state = (31u * state) ^ step; }
    results[word_at(p.results, 0u, group)] = state;
}
