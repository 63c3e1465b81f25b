// The activation of an MLP, gated or plain, on [n, cols]. An invocation owns one quad.
//
//   y = f(gate) · up        d_gate = dy · up · f′(gate)        d_up = dy · f(gate)
//
// Both activations are f(x) = x · σ(u(x)), so f′ = σ + x · σ · (1 − σ) · u′:
//   SiLU        u = x
//   tanh GELU   u = 2 · sqrt(2/π) · (x + 0.044715 x³), since (1 + tanh(z)) / 2 = σ(2z)
//
// `gate` and `up` are kept, and the backward pass replaces them with their gradients. There `y` holds dy.

struct Params { gate: Layout, up: Layout, y: Layout, gelu: u32, backward: u32 }

@group(0) @binding(0) var<storage, read_write> gate: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> up: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> y: array<vec4f>;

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

@compute @workgroup_size(256)
fn gated(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let i = at(p.y, own.row, own.quad);
    var value = activate(gate[at(p.gate, own.row, own.quad)]).value * up[at(p.up, own.row, own.quad)];
    if !all(live(p.y, own.quad)) { value = select(y[i], value, live(p.y, own.quad)); }
    y[i] = value;
}

@compute @workgroup_size(256)
fn gated_backward(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let i = at(p.gate, own.row, own.quad);
    let j = at(p.up, own.row, own.quad);
    let gate_value = gate[i];
    let up_value = up[j];
    let dy = y[at(p.y, own.row, own.quad)];
    let f = activate(gate_value);
    gate[i] = select(gate_value, dy * up_value * f.slope, live(p.y, own.quad));
    up[j] = select(up_value, dy * f.value, live(p.y, own.quad));
}

// Without `up`: y = f(gate), or with `backward`, d_gate = dy · f′(gate).
@compute @workgroup_size(256)
fn plain(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = cell(p.y, 256u * group_index(grid) + thread);
    if own.row >= p.y.rows { return; }
    let i = at(p.gate, own.row, own.quad);
    let j = at(p.y, own.row, own.quad);
    let x = gate[i];
    let f = activate(x);
    if p.backward != 0u {
        gate[i] = select(x, y[j] * f.slope, live(p.y, own.quad));
    } else {
        var value = f.value;
        if !all(live(p.y, own.quad)) { value = select(y[j], value, live(p.y, own.quad)); }
        y[j] = value;
    }
}
