// The two products of tiles.wgsl, on cooperative matrices.
//
// Each narrows its two tiles to f16, with one gain a tile (see cooperative/range.wgsl), multiplies them, and hands the
// result back through workgroup memory. The running sums stay in ordinary f32 registers, where the online softmax can
// rescale them.

// Eight spare halves shift each row to other banks.
const PITCH = 40u;
var<workgroup> own: array<f16, 32u * PITCH>;
var<workgroup> other: array<f16, 32u * PITCH>;
var<workgroup> product: array<f32, 32u * 32u>;
var<workgroup> peaks: array<vec2u, 64>;

var<private> weights: mat4x4f;

// Where an invocation's four lanes stand in a row: side by side in a chunk, 8 apart in a tile of scores.
fn columns(of_scores: bool) -> vec4u {
    return select(4u * x + LANES, x + 8u * LANES, of_scores);
}

fn peak_of(part: mat4x4f) -> u32 {
    let lanes = magnitudes(part);
    return max(max(lanes.x, lanes.y), max(lanes.z, lanes.w));
}

fn narrow_row(row: u32, own_columns: vec4u, own_values: vec4f, other_values: vec4f) {
    let i = row * PITCH + own_columns;
    let j = row * PITCH + columns(false);
    let a = vec4<f16>(own_values);
    let b = vec4<f16>(other_values);
    own[i.x] = a.x; own[i.y] = a.y; own[i.z] = a.z; own[i.w] = a.w;
    other[j.x] = b.x; other[j.y] = b.y; other[j.z] = b.z; other[j.w] = b.w;
}

fn read_row(row: u32, of_scores: bool) -> vec4f {
    let i = 32u * row + columns(of_scores);
    return vec4f(product[i.x], product[i.y], product[i.z], product[i.w]);
}

fn other_transposed(column: u32, step: u32) -> Right {
    return coopLoad<Right>(&other[column * PITCH + step], PITCH);
}

fn other_as_it_lies(column: u32, step: u32) -> Right {
    return coopLoadT<Right>(&other[step * PITCH + column], PITCH);
}

// own·otherᵀ when it `gives_scores`, else own·other with scores for `own`.
fn multiply(own_part: mat4x4f, other_part: mat4x4f, gives_scores: bool) -> mat4x4f {
    // The tuner's check covers the assumption that subgroups are runs of neighbours.
    let size = subgroupAdd(1u);
    let subgroup = (8u * y + x) / size;
    let subgroups = div_ceil(64u, size);
    peaks[subgroup] = subgroupMax(vec2u(peak_of(own_part), peak_of(other_part)));
    workgroupBarrier();
    var peak = vec2u();
    for (var i = 0u; i < subgroups; i++) { peak = max(peak, peaks[i]); }
    let gain = gain_for(peak.xyxy, 14u);
    let own_columns = columns(!gives_scores);
    narrow_row(4u * y, own_columns, gain.x * own_part[0], gain.y * other_part[0]);
    narrow_row(4u * y + 1u, own_columns, gain.x * own_part[1], gain.y * other_part[1]);
    narrow_row(4u * y + 2u, own_columns, gain.x * own_part[2], gain.y * other_part[2]);
    narrow_row(4u * y + 3u, own_columns, gain.x * own_part[3], gain.y * other_part[3]);
    workgroupBarrier();

    let across = 32u / SIDE;
    for (var i = subgroup; i < across * across; i += subgroups) {
        let corner = SIDE * vec2u(i / across, i % across);
        var sum = Sum();
        for (var step = 0u; step < 32u; step += SIDE) {
            let left = coopLoadT<Left>(&own[corner.x * PITCH + step], PITCH);
            var right = Right();
            if gives_scores {
                right = other_transposed(corner.y, step);
            } else {
                right = other_as_it_lies(corner.y, step);
            }
            sum = coopMultiplyAdd(left, right, sum);
        }
        coopStoreT(sum, &product[32u * corner.x + corner.y], 32u);
    }
    workgroupBarrier();
    let raw = mat4x4f(
        read_row(4u * y, gives_scores),
        read_row(4u * y + 1u, gives_scores),
        read_row(4u * y + 2u, gives_scores),
        read_row(4u * y + 3u, gives_scores),
    );
    let inverse = inverse_of(gain);
    return raw * inverse.x * inverse.y;
}

fn add_dots(dots: mat4x4f, own_part: mat4x4f, other_part: mat4x4f, chunk: u32) -> mat4x4f {
    // Quads past the head's end repeat its last.
    return dots + multiply(own_part * f32(8u * chunk + x < HEAD_QUADS), other_part, true);
}

fn put_own(part: mat4x4f) {
    weights = part;
}

fn add_weighted(output: mat4x4f, other_part: mat4x4f) -> mat4x4f {
    return output + multiply(weights, other_part, false);
}
