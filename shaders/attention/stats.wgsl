// stats[n, 2 · heads] = (lse, Σ o · d_o) for each query and head: all that backward.wgsl needs of the forward pass.
// An invocation owns one pair.

struct Params { o: Layout, d_o: Layout, lse: Layout, stats: Layout }

#quads 0 o
#quads 1 d_o
@group(0) @binding(2) var<storage, read_write> lse: array<f32>;
@group(0) @binding(3) var<storage, read_write> stats: array<vec2f>;

@compute @workgroup_size(256)
fn attention_stats(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = 256u * group_index(grid) + thread;
    let heads = p.lse.cols;
    let row = index / heads;
    let head = index % heads;
    if row >= p.o.rows { return; }

    let head_quads = quads(p.o) / heads;
    var sum = vec4f();
    for (var quad = head * head_quads; quad < (head + 1u) * head_quads; quad++) {
        sum += load_o(row, quad) * load_d_o(row, quad);
    }
    stats[2u * at(p.stats, row, 0u) + head] = vec2f(lse[word_at(p.lse, row, head)], total(sum));
}
