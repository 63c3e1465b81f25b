// How cooperative.wgsl starts a weight's gradient. Returns the unit of the sums: that of the largest step.

fn start(left: Side, right: Side) -> i32 {
    var exponent = EXPONENT_OF_ZERO;
    for (var step = thread; step < p.k; step += THREADS) { exponent = max(exponent, step_exponent(step)); }
    return max_of_all(vec4i(exponent)).x;
}
