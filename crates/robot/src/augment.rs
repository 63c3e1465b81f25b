//! openpi's changes to a training picture, on planes `[3, side, side]` from 0 to 1.

use willfit_ops::Random;

const CROP_SHARE: f64 = 0.95;
const TURN_DEGREES: f32 = 5.0;
/// How far brightness, contrast and saturation may each be scaled from one.
const JITTER: [f32; 3] = [0.3, 0.4, 0.5];

/// A crop, a resize back and a turn, in one bilinear pass. The corners that the turn uncovers are black.
pub(crate) fn shift(planes: &[f32], side: usize, draw: Random) -> Vec<f32> {
    let crop = ((side as f64 * CROP_SHARE) as usize).max(1);
    let corner = [0, 1].map(|axis| draw.below(axis, (side - crop + 1) as u64) as usize);
    warp(planes, side, crop, corner, (TURN_DEGREES * draw.signed(2)).to_radians())
}

fn warp(planes: &[f32], side: usize, crop: usize, corner: [usize; 2], radians: f32) -> Vec<f32> {
    let ((sin, cos), half) = (radians.sin_cos(), side as f32 / 2.0);
    let mut output = vec![0.0; planes.len()];
    for pixel in 0..side * side {
        let [x, y] = [pixel % side, pixel / side].map(|at| at as f32 + 0.5 - half);
        let turned = [x * cos - y * sin, x * sin + y * cos];
        let cover: f32 = turned.iter().map(|at| (half + 0.5 - at.abs()).clamp(0.0, 1.0)).product();
        let [(left, right, across), (top, bottom, down)] = [0, 1].map(|axis| {
            let at = ((turned[axis] + half) * crop as f32 / side as f32 - 0.5).clamp(0.0, (crop - 1) as f32);
            (corner[axis] + at as usize, corner[axis] + (at as usize + 1).min(crop - 1), at.fract())
        });
        for (plane, output) in planes.chunks(side * side).zip(output.chunks_mut(side * side)) {
            let row = |y: usize| plane[y * side + left] * (1.0 - across) + plane[y * side + right] * across;
            output[pixel] = cover * (row(top) * (1.0 - down) + row(bottom) * down);
        }
    }
    output
}

pub(crate) fn jitter(planes: &mut [f32], draw: Random) {
    recolour(planes, [0, 1, 2].map(|index| 1.0 + JITTER[index] * draw.signed(index as u64)));
}

fn recolour(planes: &mut [f32], [brightness, contrast, saturation]: [f32; 3]) {
    let mean = (planes.iter().map(|&value| f64::from(value)).sum::<f64>() / planes.len() as f64) as f32;
    let pixels = planes.len() / 3;
    for pixel in 0..pixels {
        let colour =
            [0, 1, 2].map(|channel| brightness * ((planes[channel * pixels + pixel] - mean) * contrast + mean));
        let grey = colour.iter().sum::<f32>() / 3.0;
        for (channel, value) in colour.into_iter().enumerate() {
            planes[channel * pixels + pixel] = (grey + (value - grey) * saturation).clamp(0.0, 1.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(actual: &[f32], expected: &[f32]) {
        assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{actual:?} is not {expected:?}");
    }

    #[test]
    fn a_crop_is_stretched_and_a_turn_is_about_the_middle() {
        let ramp: Vec<f32> = (0..48).map(|at| (at % 16) as f32).collect();
        assert_close(&warp(&ramp, 4, 2, [1, 2], 0.0)[..8], &[9.0, 9.25, 9.75, 10.0, 10.0, 10.25, 10.75, 11.0]);
        assert_close(&warp(&ramp, 4, 4, [0, 0], 90_f32.to_radians())[..4], &[3.0, 7.0, 11.0, 15.0]);
        let turned = warp(&[1.0; 3 * 64], 8, 8, [0, 0], 45_f32.to_radians());
        assert_close(&[turned[0], turned[27]], &[0.0, 1.0]);
    }

    #[test]
    fn each_colour_factor_does_its_own_work() {
        let recoloured = |factors| {
            let mut planes = [0.2, 0.6, 0.2, 0.6, 0.5, 0.9];
            recolour(&mut planes, factors);
            planes
        };
        assert_close(&recoloured([1.25, 1.0, 1.0]), &[0.25, 0.75, 0.25, 0.75, 0.625, 1.0]);
        assert_close(&recoloured([1.0, 0.5, 1.0]), &[0.35, 0.55, 0.35, 0.55, 0.5, 0.7]);
        assert_close(&recoloured([1.0, 1.0, 0.0]), &[0.3, 0.7, 0.3, 0.7, 0.3, 0.7]);
    }
}
