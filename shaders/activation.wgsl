// Both activations are f(x) = x · σ(u(x)), so f′ = σ + x · σ · (1 − σ) · u′:
//   SiLU        u = x
//   tanh GELU   u = 2 · sqrt(2/π) · (x + 0.044715 x³), since (1 + tanh(z)) / 2 = σ(2z)

struct Activated { value: vec4f, slope: vec4f }

fn activate(x: vec4f) -> Activated {
    var u = x;
    var du = vec4f(1.0);
    if p.gelu != 0u {
        // σ has long been 0 or 1 by then, and the cube cannot overflow.
        let z = clamp(x, vec4f(-30.0), vec4f(30.0));
        u = 1.5957691216 * z * (1.0 + 0.044715 * z * z);
        du = 1.5957691216 * (1.0 + 3.0 * 0.044715 * z * z);
    }
    // σ(|u|) and σ(−|u|), which add up to 1.
    let e = decay(-abs(u));
    let high = 1.0 / (1.0 + e);
    let low = e * high;
    let sigma = select(high, low, u < vec4f());
    return Activated(x * sigma, sigma + x * (high * low * du));
}
