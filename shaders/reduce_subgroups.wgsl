// The sums and maxima of reduce.wgsl, with two barriers each in place of ten: a subgroup reduces without any, and then
// only one value a subgroup is left. The tuner's check covers the assumption that subgroups are runs of neighbours.

var<workgroup> folded: array<vec4f, THREADS / 4u>;

// Shares a subgroup's result, and returns how many there are.
fn publish(thread: u32, value: vec4f) -> u32 {
    let size = subgroupAdd(1u);
    if thread % size == 0u { folded[thread / size] = value; }
    workgroupBarrier();
    return div_ceil(THREADS, size);
}

fn sum_lanes(thread: u32, value: vec4f) -> vec4f {
    let count = publish(thread, subgroupAdd(value));
    var sum = vec4f();
    for (var i = 0u; i < count; i++) { sum += folded[i]; }
    workgroupBarrier();
    return sum;
}

fn sum_all(thread: u32, value: vec4f) -> f32 {
    return total(sum_lanes(thread, value));
}

fn max_all(thread: u32, value: vec4f) -> vec4f {
    let count = publish(thread, subgroupMax(value));
    var peak = value;
    for (var i = 0u; i < count; i++) { peak = max(peak, folded[i]); }
    workgroupBarrier();
    return peak;
}
