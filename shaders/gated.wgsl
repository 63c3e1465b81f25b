// The gated activation of an MLP (SwiGLU or GeGLU), on [n, cols].
//
//   y = f(gate) · up        d_gate = dy · up · f′(gate)        d_up = dy · f(gate)
//
// `gate` and `up` are kept for the backward pass.

struct Params { gate: Layout, up: Layout, y: Layout, dy: Layout, d_gate: Layout, d_up: Layout, gelu: u32 }

#quads 0 gate
#quads 1 up
#quads 2 y

const THREADS = 256u;

fn fresh(row: u32, quad: u32) -> vec4f {
    return activate(load_gate(row, quad)).value * load_up(row, quad);
}
