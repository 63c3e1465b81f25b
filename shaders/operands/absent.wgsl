// An operand that this op does without. It has no binding, and the compiler drops whatever was made for it.

fn load_NAME(row: u32, quad: u32) -> vec4f { return vec4f(); }
fn store_NAME(row: u32, quad: u32, value: vec4f) {}

const NAME_is_scaled = false;
fn scale_NAME(row: u32, exponent: i32, thread: u32) {}
