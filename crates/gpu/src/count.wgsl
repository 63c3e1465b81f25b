// The last dispatch of every compute pass. tally.rs says why.

@group(0) @binding(0) var<storage, read> passes_before: u32;
@group(0) @binding(1) var<storage, read_write> passes: u32;

@compute @workgroup_size(1)
fn count_pass() {
    passes = passes_before + 1u;
}
