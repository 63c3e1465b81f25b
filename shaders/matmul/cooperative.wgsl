// The product on cooperative matrices. A workgroup owns TILE × TILE of `c`, and each of four subgroups a quarter of
// that: 2 × 2 matrices, or 4 × 4. Slabs of 32 steps are fetched as in wide.wgsl, and narrowed to f16.
//
// Each row and each column of the tile has its own gain (see cooperative/range.wgsl). To know the best would take a
// second read of both sides, so the gains are guessed from the first slab, with room for values 4,096 times as large.
// Should a later value be larger still, the workgroup stops, reads all of k for the true peaks, and starts again.

override TILE: u32 = 4u * SIDE;
override THREADS: u32 = 128u;
override WIDTH: u32 = TILE / 4u;
override FOUR_BY_FOUR: bool = TILE == 8u * SIDE;

// `[step][side][row or column]`. Eight spare halves shift each step to other banks.
const SLAB_QUADS = 8u;
override PITCH: u32 = 2u * TILE + 8u;
override SLAB: u32 = 4u * SLAB_QUADS * PITCH;
var<workgroup> slab: array<f16, SLAB>;

// The tile's rows, then its columns.
override LINES: u32 = 2u * TILE;
override LINE_QUADS: u32 = 2u * WIDTH;
var<workgroup> peaks: array<atomic<u32>, LINES>;
var<workgroup> gains: array<vec4f, LINE_QUADS>;
var<workgroup> overflowed: atomic<u32>;
// One matrix of each quarter, on its way out.
var<workgroup> finished: array<f32, 4u * SIDE * SIDE>;

var<private> corner: vec2u;
var<private> thread: u32;

struct Fetched { block: mat4x4f, line_quad: u32, k_quad: u32 }

// One of a slab's blocks, those of `a` first. Neighbours fetch neighbouring memory.
fn fetch(index: u32, first_k_quad: u32) -> Fetched {
    let of_b = index >= WIDTH * SLAB_QUADS;
    let i = index % (WIDTH * SLAB_QUADS);
    let rows_lie_along_k = select(!A_TRANSPOSED, B_TRANSPOSED, of_b);
    let own = select(vec2u(i % WIDTH, i / WIDTH), vec2u(i / SLAB_QUADS, i % SLAB_QUADS), rows_lie_along_k);
    let quad = select(corner.x, corner.y, of_b) + own.x;
    var block: mat4x4f;
    if of_b { block = b_block(quad, first_k_quad + own.y); } else { block = a_block(quad, first_k_quad + own.y); }
    // Padding must not count as an overflow.
    let inside = 4u * quad + LANES < vec4u(select(p.c.rows, p.c.cols, of_b));
    block = mat4x4f(
        select(vec4f(), block[0], inside),
        select(vec4f(), block[1], inside),
        select(vec4f(), block[2], inside),
        select(vec4f(), block[3], inside),
    );
    return Fetched(block, own.x + select(0u, WIDTH, of_b), own.y);
}

// Sets the gains from the steps before `end_k_quad`. A maximum does not depend on its order, so the result repeats.
fn measure(end_k_quad: u32, exponent: u32) {
    for (var line = thread; line < LINES; line += THREADS) { atomicStore(&peaks[line], 0u); }
    workgroupBarrier();
    for (var index = thread; index < LINE_QUADS * SLAB_QUADS; index += THREADS) {
        var peak = vec4u();
        var line = 0u;
        for (var k_quad = 0u; k_quad < end_k_quad; k_quad += SLAB_QUADS) {
            let fetched = fetch(index, k_quad);
            peak = max(peak, magnitudes(fetched.block));
            line = 4u * fetched.line_quad;
        }
        for (var lane = 0u; lane < 4u; lane++) { atomicMax(&peaks[line + lane], peak[lane]); }
    }
    workgroupBarrier();
    for (var quad = thread; quad < LINE_QUADS; quad += THREADS) {
        var peak = vec4u();
        for (var lane = 0u; lane < 4u; lane++) { peak[lane] = atomicLoad(&peaks[4u * quad + lane]); }
        gains[quad] = gain_for(peak, exponent);
    }
    if thread == 0u { atomicStore(&overflowed, 0u); }
    workgroupBarrier();
}

fn put(i: u32, values: vec4f) {
    let halves = vec4<f16>(values);
    slab[i] = halves.x;
    slab[i + 1u] = halves.y;
    slab[i + 2u] = halves.z;
    slab[i + 3u] = halves.w;
}

// Returns whether every value fitted.
fn fill_slab(first_k_quad: u32) -> bool {
    for (var index = thread; index < LINE_QUADS * SLAB_QUADS; index += THREADS) {
        let fetched = fetch(index, first_k_quad);
        let gain = gains[fetched.line_quad];
        let scaled = bitcast<vec4u>(gain * bitcast<vec4f>(magnitudes(fetched.block)));
        if any(scaled > bitcast<vec4u>(vec4f(65504.0))) { atomicStore(&overflowed, 1u); }
        let i = 4u * (fetched.k_quad * PITCH + fetched.line_quad);
        put(i, gain * fetched.block[0]);
        put(i + PITCH, gain * fetched.block[1]);
        put(i + 2u * PITCH, gain * fetched.block[2]);
        put(i + 3u * PITCH, gain * fetched.block[3]);
    }
    workgroupBarrier();
    return atomicLoad(&overflowed) == 0u;
}

// Where a quarter's matrix (y, x) starts in the tile.
fn place(quarter: u32, y: u32, x: u32) -> vec2u {
    return TILE / 2u * vec2u(quarter / 2u, quarter % 2u) + SIDE * vec2u(y, x);
}

// A matrix's elements can be had only by way of memory.
fn hand_over(sum: Sum, quarter: u32) {
    coopStoreT(sum, &finished[quarter * SIDE * SIDE], SIDE);
}

// Stores what the quarters in `turn` have handed over, as their matrix (y, x).
fn finish(turn: vec2u, y: u32, x: u32) {
    workgroupBarrier();
    for (var i = turn.x * SIDE * SIDE + 4u * thread; i < turn.y * SIDE * SIDE; i += 4u * THREADS) {
        let own = place(i / (SIDE * SIDE), y, x) + vec2u(i / SIDE % SIDE, i % SIDE);
        let raw = vec4f(finished[i], finished[i + 1u], finished[i + 2u], finished[i + 3u]);
        let sums = raw * inverse_of(gains[own.x / 4u])[own.x % 4u] * inverse_of(gains[WIDTH + own.y / 4u]);
        store(4u * corner.x + own.x, corner.y + own.y / 4u, sums);
    }
    workgroupBarrier();
}

// The quarters `turn.x..turn.y`, of which this subgroup has `quarter`, or none if that is 4 or more. Returns false,
// with nothing stored, if the gains were a guess that failed.
fn multiply(turn: vec2u, quarter: u32, guessed: bool) -> bool {
    // Named one by one, since there are no arrays of cooperative matrices.
    var c00 = Sum(); var c01 = Sum(); var c02 = Sum(); var c03 = Sum();
    var c10 = Sum(); var c11 = Sum(); var c12 = Sum(); var c13 = Sum();
    var c20 = Sum(); var c21 = Sum(); var c22 = Sum(); var c23 = Sum();
    var c30 = Sum(); var c31 = Sum(); var c32 = Sum(); var c33 = Sum();
    let first = place(quarter, 0u, 0u);
    for (var k_quad = 0u; k_quad < k_quads(); k_quad += SLAB_QUADS) {
        let fitted = fill_slab(k_quad);
        for (var step = 0u; step < 4u * min(SLAB_QUADS, k_quads() - k_quad) && quarter < 4u; step += SIDE) {
            let i = step * PITCH + first.x;
            let j = step * PITCH + TILE + first.y;
            let a0 = coopLoad<Left>(&slab[i], PITCH);
            let a1 = coopLoad<Left>(&slab[i + SIDE], PITCH);
            let b0 = coopLoadT<Right>(&slab[j], PITCH);
            let b1 = coopLoadT<Right>(&slab[j + SIDE], PITCH);
            c00 = coopMultiplyAdd(a0, b0, c00); c01 = coopMultiplyAdd(a0, b1, c01);
            c10 = coopMultiplyAdd(a1, b0, c10); c11 = coopMultiplyAdd(a1, b1, c11);
            if FOUR_BY_FOUR {
                let a2 = coopLoad<Left>(&slab[i + 2u * SIDE], PITCH);
                let a3 = coopLoad<Left>(&slab[i + 3u * SIDE], PITCH);
                let b2 = coopLoadT<Right>(&slab[j + 2u * SIDE], PITCH);
                let b3 = coopLoadT<Right>(&slab[j + 3u * SIDE], PITCH);
                c02 = coopMultiplyAdd(a0, b2, c02); c03 = coopMultiplyAdd(a0, b3, c03);
                c12 = coopMultiplyAdd(a1, b2, c12); c13 = coopMultiplyAdd(a1, b3, c13);
                c20 = coopMultiplyAdd(a2, b0, c20); c21 = coopMultiplyAdd(a2, b1, c21);
                c22 = coopMultiplyAdd(a2, b2, c22); c23 = coopMultiplyAdd(a2, b3, c23);
                c30 = coopMultiplyAdd(a3, b0, c30); c31 = coopMultiplyAdd(a3, b1, c31);
                c32 = coopMultiplyAdd(a3, b2, c32); c33 = coopMultiplyAdd(a3, b3, c33);
            }
        }
        workgroupBarrier();
        if guessed && !fitted { return false; }
    }
    let across = select(2u, 4u, FOUR_BY_FOUR);
    for (var i = 0u; i < across * across; i++) {
        let own = vec2u(i / across, i % across);
        switch select(16u, 4u * own.x + own.y, quarter < 4u) {
            case 0u: { hand_over(c00, quarter); } case 1u: { hand_over(c01, quarter); }
            case 2u: { hand_over(c02, quarter); } case 3u: { hand_over(c03, quarter); }
            case 4u: { hand_over(c10, quarter); } case 5u: { hand_over(c11, quarter); }
            case 6u: { hand_over(c12, quarter); } case 7u: { hand_over(c13, quarter); }
            case 8u: { hand_over(c20, quarter); } case 9u: { hand_over(c21, quarter); }
            case 10u: { hand_over(c22, quarter); } case 11u: { hand_over(c23, quarter); }
            case 12u: { hand_over(c30, quarter); } case 13u: { hand_over(c31, quarter); }
            case 14u: { hand_over(c32, quarter); } case 15u: { hand_over(c33, quarter); }
            default: {}
        }
        finish(turn, own.x, own.y);
    }
    return true;
}

@compute @workgroup_size(THREADS)
fn matmul_cooperative(
    grid: Grid,
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    thread = index;
    corner = own_corner(grid, TILE);
    if corner.y >= quads(p.c) { return; }
    var guessed = true;
    // The driver picks the size of a subgroup. With fewer than four, they take the quarters in turns.
    for (var first = 0u; first < 4u;) {
        measure(select(k_quads(), SLAB_QUADS, guessed), select(14u, 3u, guessed));
        if multiply(vec2u(first, min(first + subgroups, 4u)), first + subgroup, guessed) {
            first += subgroups;
        } else {
            guessed = false;
        }
    }
}
