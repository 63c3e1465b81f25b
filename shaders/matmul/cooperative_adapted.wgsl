// How cooperative.wgsl starts a product with an adapter: the sums begin as adapter_scale · thin·factor, so that `c` is
// written once. Returns their unit.
//
// Both terms must count in the same unit. `thin` is a projection of `a`, so over the scales of `a` its rows are of
// like size, and one gain serves the tile. The unit is then the finest in which neither term overflows f16.

#quads 3 thin
#quads 4 factor
#quads 5 peak

// The row and the two quads of an octet, moved back inside.
fn quads_of(m: Layout, place: vec2u) -> vec3u {
    return min(vec3u(place.x, 2u * place.y, 2u * place.y + 1u), vec3u(m.rows, quads(m), quads(m)) - 1u);
}

// Steps past the rank are zero in `thin`. So in `factor` they need only be finite, which padding may not be.
fn thin_octet(place: vec2u, exponent: i32) -> mat2x4f {
    let i = quads_of(p.thin, place);
    let gains = select(vec2f(), vec2f(power(exponent - exponent_a(i.x))), i.yz == 2u * place.y + vec2u(0u, 1u));
    var octet = mat2x4f(load_thin(i.x, i.y), load_thin(i.x, i.z));
    if RAGGED_RANK { octet = mat2x4f(masked(p.thin, i.y, octet[0]), masked(p.thin, i.z, octet[1])); }
    return mat2x4f(gains.x * octet[0], gains.y * octet[1]);
}

fn factor_octet(place: vec2u, without_padding: bool) -> mat2x4f {
    let i = quads_of(p.factor, place);
    let octet = mat2x4f(load_factor(i.x, i.y), load_factor(i.x, i.z));
    if without_padding { return mat2x4f(masked(p.factor, i.y, octet[0]), masked(p.factor, i.z, octet[1])); }
    return octet;
}

// Those of the largest values of `thin` and of `factor` that the tile meets.
fn adapter_exponents(left: Side, right: Side) -> vec2i {
    var exponents = vec2i(EXPONENT_OF_ZERO);
    for (var step = 0u; step < p.thin.cols; step += 32u) {
        for (var i = thread; i < 4u * TILE; i += THREADS) {
            let thin = thin_octet(source(left, i / 2u, i % 2u, step), 0);
            let factor = p.adapter_scale * factor_octet(source(right, i / 2u, i % 2u, step), true);
            exponents = max(exponents, vec2i(exponent_of(thin[0]), exponent_of(factor[0])));
            exponents = max(exponents, vec2i(exponent_of(thin[1]), exponent_of(factor[1])));
        }
    }
    return max_of_all(exponents.xyxy).xy;
}

fn start(left: Side, right: Side) -> i32 {
    let exponents = adapter_exponents(left, right);
    let factor_unit = max(exponents.y - CODE_EXPONENT, -126);
    let weight_unit = max(exponent_of(load_peak(0u, 0u).xxxx) - CODE_EXPONENT, -126);
    let unit = max(weight_unit, exponents.x - CODE_EXPONENT + factor_unit);

    let factor_gain = p.adapter_scale * power(-factor_unit);
    for (var step = 0u; step < p.thin.cols; step += 32u) {
        workgroupBarrier();
        for (var i = 0u; i < PARCELS; i++) {
            let parcel = thread + i * THREADS;
            var from_thin: array<Octet, 2>;
            var from_factor: array<Octet, 2>;
            for (var half = 0u; half < 2u; half++) {
                let thin = thin_octet(source(left, parcel, half, step), factor_unit - unit);
                let factor = factor_octet(source(right, parcel, half, step), RAGGED_RANK);
                from_thin[half] = narrowed(thin[0], thin[1], 1.0);
                from_factor[half] = narrowed(factor[0], factor[1], factor_gain);
            }
            put_parcel(left, parcel, from_thin[0], from_thin[1]);
            put_parcel(right, parcel, from_factor[0], from_factor[1]);
        }
        workgroupBarrier();
        multiply_slab();
    }
    return unit;
}
