//! Scales rows to and from f16. On x86 the `half` crate makes a call for every eight values, which takes longer than
//! the ops between the conversions do.

use std::iter::zip;

use half::f16;

/// `values = scale * codes`.
#[inline(always)]
pub fn widen(codes: &[f16], scale: f32, values: &mut [f32]) {
    let done = cfg_select! {
        target_arch = "x86_64" => x86::widen(codes, scale, values),
        _ => 0,
    };
    zip(&mut values[done..], &codes[done..]).for_each(|(value, code)| *value = scale * code.to_f32());
}

/// `codes = gain * values`.
pub fn narrow(values: &[f32], gain: f32, codes: &mut [f16]) {
    let done = cfg_select! {
        target_arch = "x86_64" => x86::narrow(values, gain, codes),
        _ => 0,
    };
    zip(&mut codes[done..], &values[done..]).for_each(|(code, value)| *code = f16::from_f32(gain * value));
}

/// Each converts the whole eights, if the processor can, and returns how many values that is.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
mod x86 {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph, _mm256_mul_ps};

    use bytemuck::cast;

    use super::{f16, zip};

    #[inline(always)]
    pub fn widen(codes: &[f16], scale: f32, values: &mut [f32]) -> usize {
        #[inline]
        #[target_feature(enable = "f16c")]
        fn eights(codes: &[f16], scale: f32, values: &mut [f32]) -> usize {
            for (values, &codes) in zip(values.as_chunks_mut::<8>().0, codes.as_chunks::<8>().0) {
                *values = cast(_mm256_mul_ps(_mm256_cvtph_ps(cast(codes)), cast([scale; 8])));
            }
            values.len() / 8 * 8
        }
        // SAFETY: the feature has just been found.
        if is_x86_feature_detected!("f16c") { unsafe { eights(codes, scale, values) } } else { 0 }
    }

    pub fn narrow(values: &[f32], gain: f32, codes: &mut [f16]) -> usize {
        #[target_feature(enable = "f16c")]
        fn eights(values: &[f32], gain: f32, codes: &mut [f16]) -> usize {
            for (codes, &values) in zip(codes.as_chunks_mut::<8>().0, values.as_chunks::<8>().0) {
                let scaled = _mm256_mul_ps(cast(values), cast([gain; 8]));
                *codes = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(scaled));
            }
            values.len() / 8 * 8
        }
        // SAFETY: the feature has just been found.
        if is_x86_feature_detected!("f16c") { unsafe { eights(values, gain, codes) } } else { 0 }
    }
}
