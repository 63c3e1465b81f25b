// y = f(x), or with `backward`, x becomes its gradient dy · f′(x), where `y` holds dy. An invocation owns one quad.

struct Params { x: Layout, y: Layout, gelu: u32, backward: u32, other: u32 }

#quads 0 x
#quads 1 y

// The functions that never gate, by `p.other`.
const SIGMOID = 1u;
const SOFTPLUS = 2u;
const EXP = 3u;

fn any_activation(x: vec4f) -> Activated {
    if p.other == EXP { return Activated(exp(x), exp(x)); }
    let e = decay(-abs(x));
    let sigma = select(vec4f(1.0), e, x < vec4f()) / (1.0 + e);
    if p.other == SIGMOID { return Activated(sigma, e / ((1.0 + e) * (1.0 + e))); }
    if p.other != SOFTPLUS { return activate(x); }
    // log(1 + e) = 2 atanh(z). The built-in logarithm is coarse near 1, where a slow decay needs its digits.
    let z = e / (2.0 + e);
    let s = z * z;
    let series = 1.0 + s * (1.0 / 3.0 + s * (1.0 / 5.0 + s * (1.0 / 7.0 + s * (1.0 / 9.0 + s * (1.0 / 11.0 + s / 13.0)))));
    return Activated(max(x, vec4f()) + 2.0 * z * series, sigma);
}

@compute @workgroup_size(256)
fn plain_activation(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let f = any_activation(load_x(own.row, own.quad));
    if p.backward != 0u {
        store_x(own.row, own.quad, load_y(own.row, own.quad) * f.slope);
    } else {
        store_y(own.row, own.quad, f.value);
    }
}
