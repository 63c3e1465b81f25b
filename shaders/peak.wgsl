// peak = max(peak, max |x|), by which the cooperative product scales a weight. A workgroup owns one row. A maximum does
// not depend on its order, so the atomic leaves the result repeatable.

struct Params { x: Layout, peak: Layout }

#quads 0 x
@group(0) @binding(1) var<storage, read_write> peak: array<atomic<u32>>;

var<workgroup> of_row: atomic<u32>;

@compute @workgroup_size(64)
fn find_peak(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(grid);
    if row >= p.x.rows { return; }
    if thread == 0u { atomicStore(&of_row, 0u); }
    workgroupBarrier();
    var bits = 0u;
    for (var quad = thread; quad < quads(p.x); quad += 64u) {
        bits = max(bits, peak_bits(masked(p.x, quad, load_x(row, quad))));
    }
    atomicMax(&of_row, bits);
    workgroupBarrier();
    if thread == 0u { atomicMax(&peak[word_at(p.peak, 0u, 0u)], atomicLoad(&of_row)); }
}
