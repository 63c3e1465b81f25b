// Sums and maxima over a workgroup of THREADS invocations, a power of two that the kernel's file declares.
//
// Each round folds the upper half onto the lower. The order is fixed, so a result repeats bit for bit, which it would
// not with atomics. Every invocation must make the call.

var<workgroup> folded: array<vec4f, THREADS>;

// The sum over the invocations that share this one's `thread % width`.
fn sum_columns(thread: u32, value: vec4f, width: u32) -> vec4f {
    folded[thread] = value;
    for (var step = THREADS / 2u; step >= width; step /= 2u) {
        workgroupBarrier();
        if thread < step { folded[thread] += folded[thread + step]; }
    }
    workgroupBarrier();
    let sum = folded[thread % width];
    workgroupBarrier();
    return sum;
}

fn sum_lanes(thread: u32, value: vec4f) -> vec4f {
    return sum_columns(thread, value, 1u);
}

fn sum_all(thread: u32, value: vec4f) -> f32 {
    return total(sum_lanes(thread, value));
}

// Lane by lane.
fn max_all(thread: u32, value: vec4f) -> vec4f {
    folded[thread] = value;
    for (var step = THREADS / 2u; step >= 1u; step /= 2u) {
        workgroupBarrier();
        if thread < step { folded[thread] = max(folded[thread], folded[thread + step]); }
    }
    return workgroupUniformLoad(&folded[0]);
}
