// y[i] = x[i], or +=, from any type to any other. With a stride of 0 every row of `x` is the same, which adds a bias.

struct Params { x: Layout, y: Layout, accumulate: u32 }

#quads 0 x
#quads 1 y

const THREADS = 256u;

fn fresh(row: u32, quad: u32) -> vec4f {
    if p.accumulate != 0u { return load_x(row, quad) + load_y(row, quad); }
    return load_x(row, quad);
}
