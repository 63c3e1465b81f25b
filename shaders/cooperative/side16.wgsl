// Cooperative matrices of 16 × 16: f16 in, f32 sums. A subgroup holds one between its invocations, and no invocation
// can see an element but by way of workgroup memory (memory.wgsl). Offsets and pitches count pairs in the slab, and
// quads in the stash.

alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
alias Sum = coop_mat16x16<f32, C>;

// Both sides lie with their steps along the rows.
fn load_left(first: u32, pitch: u32) -> Left {
    return coopLoadT<Left>(&slab[PER_PAIR * first], PER_PAIR * pitch);
}

fn load_right(first: u32, pitch: u32) -> Right {
    return coopLoad<Right>(&slab[PER_PAIR * first], PER_PAIR * pitch);
}

fn multiply_add(left: Left, right: Right, sum: Sum) -> Sum {
    return coopMultiplyAdd(left, right, sum);
}

fn load_sum(first: u32, pitch: u32) -> Sum {
    return coopLoadT<Sum>(&stash[PER_QUAD * first], PER_QUAD * pitch);
}

fn store_sum(sum: Sum, first: u32, pitch: u32) {
    store_at(sum, PER_QUAD * first, PER_QUAD * pitch);
}

// naga takes this stride only as an argument.
fn store_at(sum: Sum, i: u32, stride: u32) {
    coopStoreT(sum, &stash[i], stride);
}

fn quarter_of(subgroup: u32) -> u32 {
    return subgroup;
}
