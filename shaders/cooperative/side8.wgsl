// The matrices of side16.wgsl, each made of four of 8 × 8. The first digit is the row, and the second the column.

alias Left8 = coop_mat8x8<f16, A>;
alias Right8 = coop_mat8x8<f16, B>;
alias Sum8 = coop_mat8x8<f32, C>;

struct Left { m00: Left8, m01: Left8, m10: Left8, m11: Left8 }
struct Right { m00: Right8, m01: Right8, m10: Right8, m11: Right8 }
struct Sum { m00: Sum8, m01: Sum8, m10: Sum8, m11: Sum8 }

// Where the four start in memory, row by row. Eight columns are `across` elements.
fn corners(first: u32, pitch: u32, across: u32) -> vec4u {
    return first + vec4u(0u, across, 8u * pitch, 8u * pitch + across);
}

fn load_left(first: u32, pitch: u32) -> Left {
    let i = PER_PAIR * corners(first, pitch, 4u);
    let stride = PER_PAIR * pitch;
    return Left(
        coopLoadT<Left8>(&slab[i.x], stride),
        coopLoadT<Left8>(&slab[i.y], stride),
        coopLoadT<Left8>(&slab[i.z], stride),
        coopLoadT<Left8>(&slab[i.w], stride),
    );
}

fn load_right(first: u32, pitch: u32) -> Right {
    let i = PER_PAIR * corners(first, pitch, 4u);
    let stride = PER_PAIR * pitch;
    return Right(
        coopLoad<Right8>(&slab[i.x], stride),
        coopLoad<Right8>(&slab[i.z], stride),
        coopLoad<Right8>(&slab[i.y], stride),
        coopLoad<Right8>(&slab[i.w], stride),
    );
}

fn add_eight(left: Left8, right: Right8, sum: Sum8) -> Sum8 {
    return coopMultiplyAdd(left, right, sum);
}

fn multiply_add(left: Left, right: Right, sum: Sum) -> Sum {
    return Sum(
        add_eight(left.m01, right.m10, add_eight(left.m00, right.m00, sum.m00)),
        add_eight(left.m01, right.m11, add_eight(left.m00, right.m01, sum.m01)),
        add_eight(left.m11, right.m10, add_eight(left.m10, right.m00, sum.m10)),
        add_eight(left.m11, right.m11, add_eight(left.m10, right.m01, sum.m11)),
    );
}

fn load_sum(first: u32, pitch: u32) -> Sum {
    let i = PER_QUAD * corners(first, pitch, 2u);
    let stride = PER_QUAD * pitch;
    return Sum(
        coopLoadT<Sum8>(&stash[i.x], stride),
        coopLoadT<Sum8>(&stash[i.y], stride),
        coopLoadT<Sum8>(&stash[i.z], stride),
        coopLoadT<Sum8>(&stash[i.w], stride),
    );
}

fn store_eight(sum: Sum8, i: u32, stride: u32) {
    coopStoreT(sum, &stash[i], stride);
}

fn store_sum(sum: Sum, first: u32, pitch: u32) {
    let i = PER_QUAD * corners(first, pitch, 2u);
    store_eight(sum.m00, i.x, PER_QUAD * pitch);
    store_eight(sum.m01, i.y, PER_QUAD * pitch);
    store_eight(sum.m10, i.z, PER_QUAD * pitch);
    store_eight(sum.m11, i.w, PER_QUAD * pitch);
}

fn quarter_of(subgroup: u32) -> u32 {
    return subgroup;
}
