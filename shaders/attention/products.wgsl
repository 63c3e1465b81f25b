// The two products of tiles.wgsl, in f32.

// 32 rows of 8 quads. A ninth quad shifts each row to other banks.
const PITCH = 9u;
var<workgroup> own: array<vec4f, 32u * PITCH>;
var<workgroup> other: array<vec4f, 32u * PITCH>;

fn put_own(part: mat4x4f) {
    let i = (4u * y + LANES) * PITCH + x;
    own[i.x] = part[0];
    own[i.y] = part[1];
    own[i.z] = part[2];
    own[i.w] = part[3];
}

fn put_other(part: mat4x4f) {
    let i = (4u * y + LANES) * PITCH + x;
    other[i.x] = part[0];
    other[i.y] = part[1];
    other[i.z] = part[2];
    other[i.w] = part[3];
}

fn read_own(quad: u32) -> mat4x4f {
    let i = (4u * y + LANES) * PITCH + quad;
    return mat4x4f(own[i.x], own[i.y], own[i.z], own[i.w]);
}

fn read_other(row: u32, quad: u32) -> mat4x4f {
    let i = (row + 8u * LANES) * PITCH + quad;
    return mat4x4f(other[i.x], other[i.y], other[i.z], other[i.w]);
}

// sum + a·b, as a chain of multiply-adds.
fn add_column(sum: vec4f, a: mat4x4f, b: vec4f) -> vec4f {
    return fma(a[3], b.wwww, fma(a[2], b.zzzz, fma(a[1], b.yyyy, fma(a[0], b.xxxx, sum))));
}

fn add_product(sums: mat4x4f, a: mat4x4f, b: mat4x4f) -> mat4x4f {
    return mat4x4f(
        add_column(sums[0], a, b[0]),
        add_column(sums[1], a, b[1]),
        add_column(sums[2], a, b[2]),
        add_column(sums[3], a, b[3]),
    );
}

// The first product: adds one chunk's share to the dot product of each own row with each other row.
// Like the second, it ends on a barrier, so the tiles are free again when it returns.
fn add_dots(dots: mat4x4f, own_part: mat4x4f, other_part: mat4x4f, chunk: u32) -> mat4x4f {
    put_own(own_part);
    put_other(other_part);
    workgroupBarrier();
    var sums = dots;
    if busy {
        for (var quad = 0u; quad < loop_of(min(8u, HEAD_QUADS - 8u * chunk)); quad++) {
            sums = add_product(sums, transpose(read_other(x, quad)), read_own(quad));
        }
    }
    workgroupBarrier();
    return sums;
}

// The second product: adds one chunk of the other rows, weighted by the tile that was last given to `put_own`.
fn add_weighted(output: mat4x4f, other_part: mat4x4f) -> mat4x4f {
    put_other(other_part);
    workgroupBarrier();
    var sums = output;
    if busy {
        for (var row = 0u; row < loop_of(8u); row++) {
            sums = add_product(sums, read_other(row, x), read_own(row));
        }
    }
    workgroupBarrier();
    return sums;
}
