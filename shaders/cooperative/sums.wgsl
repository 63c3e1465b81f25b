// A subgroup's running sums: four blocks, each of 2 × 2 matrices, `a` and `b` above `c` and `d`.
//
// They are named one by one, since naga lays arrays out in bytes, which a cooperative matrix does not have. Called with
// a constant, each switch compiles to nothing, and blocks that a kernel never uses take no registers.

var<private> sum0a: Sum; var<private> sum0b: Sum; var<private> sum0c: Sum; var<private> sum0d: Sum;
var<private> sum1a: Sum; var<private> sum1b: Sum; var<private> sum1c: Sum; var<private> sum1d: Sum;
var<private> sum2a: Sum; var<private> sum2b: Sum; var<private> sum2c: Sum; var<private> sum2d: Sum;
var<private> sum3a: Sum; var<private> sum3b: Sum; var<private> sum3c: Sum; var<private> sum3d: Sum;

// `matrix` counts from `a`.
fn sum_of(block: u32, matrix: u32) -> Sum {
    switch 4u * block + matrix {
        case 0u: { return sum0a; } case 1u: { return sum0b; }
        case 2u: { return sum0c; } case 3u: { return sum0d; }
        case 4u: { return sum1a; } case 5u: { return sum1b; }
        case 6u: { return sum1c; } case 7u: { return sum1d; }
        case 8u: { return sum2a; } case 9u: { return sum2b; }
        case 10u: { return sum2c; } case 11u: { return sum2d; }
        case 12u: { return sum3a; } case 13u: { return sum3b; }
        case 14u: { return sum3c; } default: { return sum3d; }
    }
}

fn set_sum(block: u32, matrix: u32, sum: Sum) {
    switch 4u * block + matrix {
        case 0u: { sum0a = sum; } case 1u: { sum0b = sum; }
        case 2u: { sum0c = sum; } case 3u: { sum0d = sum; }
        case 4u: { sum1a = sum; } case 5u: { sum1b = sum; }
        case 6u: { sum1c = sum; } case 7u: { sum1d = sum; }
        case 8u: { sum2a = sum; } case 9u: { sum2b = sum; }
        case 10u: { sum2c = sum; } case 11u: { sum2d = sum; }
        case 12u: { sum3a = sum; } case 13u: { sum3b = sum; }
        case 14u: { sum3c = sum; } default: { sum3d = sum; }
    }
}

fn add_to_block(block: u32, upper: Left, lower: Left, first: Right, second: Right) {
    set_sum(block, 0u, multiply_add(upper, first, sum_of(block, 0u)));
    set_sum(block, 1u, multiply_add(upper, second, sum_of(block, 1u)));
    set_sum(block, 2u, multiply_add(lower, first, sum_of(block, 2u)));
    set_sum(block, 3u, multiply_add(lower, second, sum_of(block, 3u)));
}

// Adds 16 steps of 32 lines on the left and 32 on the right.
fn add_steps(block: u32, left: u32, left_pitch: u32, right: u32) {
    let upper = load_left(left, left_pitch);
    let lower = load_left(left + 16u * left_pitch, left_pitch);
    add_to_block(block, upper, lower, load_right(right, PITCH), load_right(right + 16u * PITCH, PITCH));
}
