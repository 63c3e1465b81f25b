// The line `#octets 1 b` stands for one file of this folder, as `#quads` does for those in ../../operands. Each gives
//
//   fetch_NAME(row, octet)   eight neighbours, as they are stored. Kernels fetch a slab ahead, to hide the wait.
//   narrow_NAME(raw, gain)   those times a power of two, in f16
//   prepare_NAME()           comes first, and before a barrier
//   exponent_NAME(row)       of the row's scale, which is no part of the above
//
// Activations were narrowed and scaled by whoever wrote them, so theirs go to the matrices as they are.

@group(0) @binding(BINDING) var<storage, read_write> NAME_data: array<Octet>;
alias NAME_Raw = Octet;

fn fetch_NAME(row: u32, octet: u32) -> Octet {
    return NAME_data[half_row(p.NAME, row).x + octet];
}

fn narrow_NAME(raw: Octet, gain: f32) -> Octet {
    return times(raw, f16(gain));
}

fn exponent_NAME(row: u32) -> i32 {
    return i32(NAME_data[half_row(p.NAME, row).y].low.x);
}

fn prepare_NAME() {}
