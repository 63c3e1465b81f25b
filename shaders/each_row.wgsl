// As each_quad.wgsl, where each row of `y` has a scale. A workgroup owns a row, and makes its values twice: to find the
// largest, and to store them. The second time its inputs should still be in the cache.

@compute @workgroup_size(THREADS)
fn ENTRY(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(grid);
    if row >= p.y.rows { return; }
    var exponent = EXPONENT_OF_ZERO;
    for (var quad = thread; quad < quads(p.y); quad += THREADS) {
        exponent = max(exponent, exponent_of(masked(p.y, quad, fresh(row, quad))));
    }
    scale_y(row, i32(max_all(thread, vec4f(f32(exponent))).x), thread);
    for (var quad = thread; quad < quads(p.y); quad += THREADS) { store_y(row, quad, fresh(row, quad)); }
}
