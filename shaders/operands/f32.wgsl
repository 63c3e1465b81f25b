// The line `#quads 2 y` in a kernel stands for one file of this folder, by the type of the operand at binding 2, with
// `y` for NAME. So a kernel is written once, in f32, whatever its operands are stored as. Each file gives
//
//   load_NAME(row, quad)           four neighbours. Lanes in the padding may be anything.
//   store_NAME(row, quad, value)   leaves the padding as it is. Only for the types that activations have.
//   scale_NAME(row, exponent, thread)   comes before a row's stores if `NAME_is_scaled`; see half.wgsl.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<vec4f>;

fn load_NAME(row: u32, quad: u32) -> vec4f {
    return NAME_data[at(p.NAME, row, quad)];
}

fn store_NAME(row: u32, quad: u32, fresh: vec4f) {
    var value = fresh;
    if !all(live(p.NAME, quad)) { value = select(load_NAME(row, quad), value, live(p.NAME, quad)); }
    NAME_data[at(p.NAME, row, quad)] = value;
}

const NAME_is_scaled = false;
fn scale_NAME(row: u32, exponent: i32, thread: u32) {}
