// Rows of f16 codes, each row with a power of two as its scale: `DType::Half` in crates/ops/src/dtype.rs.
//
// f16 holds only 6e-5 to 65,504 at full precision, while activations pass 1e5 and gradients fall below 1e-9. So whoever
// writes a row first finds its largest value, and scales that to between 2¹⁴ and 2¹⁵.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<vec2u>;

fn load_NAME(row: u32, quad: u32) -> vec4f {
    let pairs = NAME_data[2u * half_row(p.NAME, row).x + quad];
    let exponent = unpack2x16float(NAME_data[2u * half_row(p.NAME, row).y].x).x;
    return vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y)) * power(i32(exponent));
}

const NAME_is_scaled = true;
var<private> NAME_gain: f32;

// Takes the exponent of the row's largest value.
fn scale_NAME(row: u32, exponent: i32, thread: u32) {
    let of_scale = max(exponent - CODE_EXPONENT, -126);
    NAME_gain = power(-of_scale);
    if thread == 0u { NAME_data[2u * half_row(p.NAME, row).y].x = pack2x16float(vec2f(f32(of_scale), 0.0)); }
}

fn store_NAME(row: u32, quad: u32, value: vec4f) {
    let i = 2u * half_row(p.NAME, row).x + quad;
    // Some devices pack by cutting bits off, which would shrink every value a little.
    let codes = rounded(masked(p.NAME, quad, value) * NAME_gain, 13u);
    var pairs = vec2u(pack2x16float(codes.xy), pack2x16float(codes.zw));
    if !all(live(p.NAME, quad)) { pairs = live_halves(p.NAME, quad, pairs, NAME_data[i]); }
    NAME_data[i] = pairs;
}
