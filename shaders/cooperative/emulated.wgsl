// The matrices of side16.wgsl in plain arithmetic, for a software driver. It has none of 16 × 16, and takes minutes to
// compile these kernels on those of 8 × 8.
//
// Every 32 invocations act as a subgroup, and each holds half a row of a sum. A side is only its place in the slab.
//
// The driver turns each number that it loads into a branch for each lane, which is slow to compile and to run, unless
// all lanes load the same. So a pair is one word of the slab, and the lanes of a real subgroup share their columns.

struct Left { first: u32, pitch: u32 }
alias Right = Left;
alias Sum = mat2x4f;

var<workgroup> slab: array<u32, SLAB_PAIRS>;

fn put_pair(i: u32, pair: vec2<f16>) {
    slab[i] = pack2x16float(vec2f(pair));
}

// Always 8. The compiler cannot tell, and so leaves the loop rolled up.
var<private> turns: u32;
// Which half of its row an invocation holds. A real subgroup has at most 16 lanes.
var<private> row_half: u32;

fn quarter_of(subgroup: u32) -> u32 {
    turns = 8u * min(subgroup + 1u, 1u);
    let first_lane = subgroupBroadcastFirst(thread);
    row_half = first_lane / 16u % 2u;
    return first_lane / 32u;
}

fn load_left(first: u32, pitch: u32) -> Left {
    return Left(first, pitch);
}

fn load_right(first: u32, pitch: u32) -> Right {
    return Left(first, pitch);
}

fn four_pairs(first: u32, pitch: u32) -> mat4x2f {
    let i = first + LANES * pitch;
    return mat4x2f(unpack2x16float(slab[i.x]), unpack2x16float(slab[i.y]), unpack2x16float(slab[i.z]), unpack2x16float(slab[i.w]));
}

fn multiply_add(left: Left, right: Right, old: Sum) -> Sum {
    var sum = old;
    let row = left.first + thread % 16u * left.pitch;
    let column = right.first + 8u * row_half * right.pitch;
    for (var turn = 0u; turn < turns; turn++) {
        let pair = unpack2x16float(slab[row + turn]);
        sum += Sum(pair * four_pairs(column + turn, right.pitch), pair * four_pairs(column + turn + 4u * right.pitch, right.pitch));
    }
    return sum;
}

fn own_quads(first: u32, pitch: u32) -> u32 {
    return first + thread % 16u * pitch + 2u * row_half;
}

fn load_sum(first: u32, pitch: u32) -> Sum {
    return Sum(stash[own_quads(first, pitch)], stash[own_quads(first, pitch) + 1u]);
}

fn store_sum(sum: Sum, first: u32, pitch: u32) {
    stash[own_quads(first, pitch)] = sum[0];
    stash[own_quads(first, pitch) + 1u] = sum[1];
}
