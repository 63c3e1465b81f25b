// The matrices of side16.wgsl in plain arithmetic, for a software driver. It has none of 16 × 16, and takes minutes to
// compile these kernels on those of 8 × 8.
//
// Every 32 invocations act as a subgroup, and each holds half a row of a sum. A side is only its place in the slab.

struct Left { first: u32, pitch: u32 }
alias Right = Left;
alias Sum = mat2x4f;

// Always 16. The compiler cannot tell, and so leaves the loop rolled up.
var<private> turns: u32;

fn quarter_of(subgroup: u32) -> u32 {
    turns = 16u * min(subgroup + 1u, 1u);
    return thread / 32u;
}

fn load_left(first: u32, pitch: u32) -> Left {
    return Left(first, pitch);
}

fn load_right(first: u32, pitch: u32) -> Right {
    return Left(first, pitch);
}

fn multiply_add(left: Left, right: Right, old: Sum) -> Sum {
    var sum = old;
    let row = left.first + thread % 32u / 2u * left.pitch;
    for (var turn = 0u; turn < turns; turn++) {
        let second = turn >= 8u;
        let column = right.first + (8u * (thread % 2u) + 4u * u32(second) + LANES) * right.pitch + turn % 8u;
        let columns = mat4x2f(vec2f(slab[column.x]), vec2f(slab[column.y]), vec2f(slab[column.z]), vec2f(slab[column.w]));
        let terms = vec2f(slab[row + turn % 8u]) * columns;
        sum += Sum(select(terms, vec4f(), second), select(vec4f(), terms, second));
    }
    return sum;
}

fn own_quads(first: u32, pitch: u32) -> u32 {
    return first + thread % 32u / 2u * pitch + 2u * (thread % 2u);
}

fn load_sum(first: u32, pitch: u32) -> Sum {
    return Sum(stash[own_quads(first, pitch)], stash[own_quads(first, pitch) + 1u]);
}

fn store_sum(sum: Sum, first: u32, pitch: u32) {
    stash[own_quads(first, pitch)] = sum[0];
    stash[own_quads(first, pitch) + 1u] = sum[1];
}
