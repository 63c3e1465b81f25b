//! Decoding, and resizing as a policy's server does: the aspect kept, and black around it.

use image::RgbImage;

/// Pillow's weights are fixed-point numbers with this many bits after the point.
const WEIGHT_BITS: u32 = 22;

#[derive(Clone, Copy, Default)]
pub enum Filter {
    /// Pillow's bilinear filter, to the last bit, as in openpi.
    #[default]
    Antialiased,
    /// PyTorch's bilinear `interpolate`, rounded to a byte, as in LeRobot.
    Bilinear,
}

/// Square, row by row, red, green and blue.
#[derive(Clone)]
pub struct Picture {
    pub side: usize,
    pub rgb: Vec<u8>,
}

impl Picture {
    pub fn black(side: usize) -> Self {
        Self { side, rgb: vec![0; 3 * side * side] }
    }

    /// `rgb` is `height` rows of `width` pixels, and neither is zero.
    pub fn fitted(rgb: &[u8], [width, height]: [usize; 2], side: usize, filter: Filter) -> Self {
        let ratio = width.max(height) as f64 / side as f64;
        let [new_width, new_height] = [width, height].map(|length| ((length as f64 / ratio) as usize).clamp(1, side));
        let resized = match filter {
            Filter::Antialiased => resample(&resample(rgb, width, new_width, 3), height, new_height, 3 * new_width),
            Filter::Bilinear => interpolate(rgb, [width, height], [new_width, new_height]),
        };
        let (mut picture, left, top) = (Self::black(side), (side - new_width) / 2, (side - new_height) / 2);
        for (row, pixels) in picture.rgb.chunks_mut(3 * side).skip(top).zip(resized.chunks(3 * new_width)) {
            row[3 * left..][..pixels.len()].copy_from_slice(pixels);
        }
        picture
    }

    pub(crate) fn decoded(bytes: &[u8], side: usize, filter: Filter) -> image::ImageResult<Self> {
        let image: RgbImage = image::load_from_memory(bytes)?.into_rgb8();
        Ok(Self::fitted(&image, [image.width() as usize, image.height() as usize], side, filter))
    }

    /// `[3, side, side]`, from 0 to 1.
    pub(crate) fn planes(&self) -> Vec<f32> {
        let plane = |channel| self.rgb.iter().skip(channel).step_by(3).map(|&byte| f32::from(byte) / 255.0);
        (0..3).flat_map(plane).collect()
    }
}

/// Each new pixel from the four that surround its centre, however far the picture shrinks.
fn interpolate(rgb: &[u8], [width, height]: [usize; 2], [new_width, new_height]: [usize; 2]) -> Vec<u8> {
    // The two neighbours, and the second's share.
    let taps = |from: usize, to: usize| -> Vec<_> {
        let centres = (0..to).map(|index| ((index as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0));
        centres.map(|centre| (centre as usize, (centre as usize + 1).min(from - 1), centre.fract() as f32)).collect()
    };
    let mix = |first: f32, second: f32, share: f32| first + (second - first) * share;
    let (columns, mut output) = (taps(width, new_width), Vec::with_capacity(3 * new_width * new_height));
    for (top, bottom, down) in taps(height, new_height) {
        for &(left, right, across) in &columns {
            output.extend((0..3).map(|channel| {
                let value = |row: usize, column: usize| f32::from(rgb[3 * (row * width + column) + channel]);
                let [upper, lower] = [top, bottom].map(|row| mix(value(row, left), value(row, right), across));
                mix(upper, lower, down).round() as u8
            }));
        }
    }
    output
}

/// `[outer, from, inner]` to `[outer, to, inner]`, by a triangle that widens as the picture shrinks.
fn resample(input: &[u8], from: usize, to: usize, inner: usize) -> Vec<u8> {
    let scale = from as f64 / to as f64;
    let reach = scale.max(1.0);
    let filter = |index: usize| {
        let centre = (index as f64 + 0.5) * scale;
        let taps = (centre - reach + 0.5) as usize..from.min((centre + reach + 0.5) as usize);
        let weights = taps.clone().map(|tap| (1.0 - ((tap as f64 - centre + 0.5) / reach).abs()).max(0.0));
        let total: f64 = weights.clone().sum();
        let fixed = weights.map(|weight| (0.5 + weight / total * f64::from(1 << WEIGHT_BITS)) as u32);
        (taps.start, fixed.collect::<Vec<_>>())
    };
    let filters: Vec<_> = (0..to).map(filter).collect();
    let (mut output, mut sums) = (Vec::with_capacity(input.len() / from * to), vec![0_u32; inner]);
    for line in input.chunks(from * inner) {
        for (first, weights) in &filters {
            sums.fill(1 << (WEIGHT_BITS - 1));
            for (values, &weight) in line[first * inner..].chunks_exact(inner).zip(weights) {
                // The weights add up to one, so nothing wraps; saying so lets the loop vectorise.
                let add = |(sum, &value): (&mut u32, &u8)| *sum = sum.wrapping_add(weight.wrapping_mul(value.into()));
                sums.iter_mut().zip(values).for_each(add);
            }
            output.extend(sums.iter().map(|sum| (sum >> WEIGHT_BITS).min(255) as u8));
        }
    }
    output
}
