// The two sides of a product with an adapter. A sum of two products is one product with a longer k,
//
//   a·b + adapter_scale · thin·factor  =  [a | thin] · [b ; adapter_scale · factor]
//
// so the kernels just take a few more steps, and `c` is written once.

#quads 3 thin
@group(0) @binding(4) var<storage, read_write> factor: array<vec4f>;

fn k_quads() -> u32 {
    return quads(p.a) + quads(p.thin);
}

fn four_rows(m: Layout, row_quad: u32, col_quad: u32) -> vec4u {
    return at(m, 0u, min(col_quad, quads(m) - 1u)) + min(4u * row_quad + LANES, vec4u(m.rows - 1u)) * m.stride;
}

fn a_block(m_quad: u32, k_quad: u32) -> mat4x4f {
    if k_quad < quads(p.a) { return within(a_steps(m_quad, k_quad), k_quad, p.k); }
    let rank_quad = k_quad - quads(p.a);
    let rows = min(4u * m_quad + LANES, vec4u(p.thin.rows - 1u));
    let quad = min(rank_quad, quads(p.thin) - 1u);
    let block = mat4x4f(load_thin(rows.x, quad), load_thin(rows.y, quad), load_thin(rows.z, quad), load_thin(rows.w, quad));
    return within(transpose(block), rank_quad, p.thin.cols);
}

fn a_quad(row: u32, k_quad: u32) -> vec4f {
    if k_quad < quads(p.a) { return masked(p.a, k_quad, load_a(row, k_quad)); }
    let rank_quad = k_quad - quads(p.a);
    return masked(p.thin, rank_quad, load_thin(row, rank_quad));
}

fn b_block(n_quad: u32, k_quad: u32) -> mat4x4f {
    if k_quad < quads(p.a) { return within(b_steps(n_quad, k_quad), k_quad, p.k); }
    let rank_quad = k_quad - quads(p.a);
    let i = four_rows(p.factor, select(rank_quad, n_quad, B_TRANSPOSED), select(n_quad, rank_quad, B_TRANSPOSED));
    var block = p.adapter_scale * mat4x4f(factor[i.x], factor[i.y], factor[i.z], factor[i.w]);
    if B_TRANSPOSED { block = transpose(block); }
    return within(block, rank_quad, p.thin.cols);
}
