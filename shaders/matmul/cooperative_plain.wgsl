// How cooperative.wgsl starts a product with a weight. Returns the unit of the sums, in which the largest weight is as
// large as the largest code.

#quads 5 peak

fn start(left: Side, right: Side) -> i32 {
    return max(exponent_of(load_peak(0u, 0u).xxxx) - CODE_EXPONENT, -126);
}
