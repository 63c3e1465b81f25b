//! What normalises states and actions: read, computed and applied. It is kept as openpi's `norm_stats.json`.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;
use willfit_formats::{Checkpoint, Dtype, parse_json};

use crate::error::{Result, invalid};
use crate::joints::Joints;
use crate::recordings::Recordings;

/// Far more than a robot has.
const MOST_JOINTS: u64 = 1 << 16;
const BINS: usize = 5000;
const EPSILON: f64 = 1e-6;
/// Frames are summed in pieces of this many, in order, so that the result does not depend on the threads.
const PIECE_FRAMES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    /// To a mean of 0 and a deviation of 1, as pi0.
    Deviation,
    /// The 1st and 99th percentiles to -1 and 1, as pi0.5 and pi0-FAST.
    Quantiles,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Statistics {
    pub(crate) state: Spread,
    pub(crate) actions: Spread,
}

/// One entry a joint. A file may have more, since openpi once padded before it measured.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spread {
    #[serde(default)]
    mean: Vec<f64>,
    #[serde(default)]
    std: Vec<f64>,
    q01: Option<Vec<f64>>,
    q99: Option<Vec<f64>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    norm_stats: Statistics,
}

impl Statistics {
    pub fn parse(place: &str, bytes: &[u8], recordings: &Recordings, scaling: Scaling) -> Result<Self> {
        let next_step =
            "Give this robot's norm_stats.json or LeRobot normaliser, or leave --norm-stats out to have it computed";
        let value: serde_json::Value = parse_json(place, bytes)?;
        let Stored { norm_stats } = serde_json::from_value(value)
            .map_err(|error| invalid(place, format!("it is not openpi's statistics: {error}"), next_step))?;
        let parts = [
            ("state", &norm_stats.state, recordings.state_width),
            ("actions", &norm_stats.actions, recordings.action_width),
        ];
        for (name, Spread { mean, std, q01, q99 }, width) in parts {
            let lists = match scaling {
                Scaling::Deviation => [("mean", Some(mean)), ("std", Some(std))],
                Scaling::Quantiles => [("q01", q01.as_ref()), ("q99", q99.as_ref())],
            };
            for (key, length) in lists.map(|(key, list)| (key, list.map_or(0, Vec::len))) {
                if length < width {
                    let cause = format!("`{name}` has {length} values of `{key}`, and the data has {width} joints");
                    return Err(invalid(place, cause, next_step));
                }
            }
        }
        for (name, spread, width) in parts {
            if let Some(joint) = (0..width).find(|&joint| spread.line(scaling, joint).1 <= 0.0) {
                return Err(invalid(place, format!("the spread of joint {joint} of `{name}` is negative"), next_step));
            }
        }
        Ok(norm_stats)
    }

    /// The tensors of LeRobot's normaliser, as the text that [`Self::parse`] takes.
    pub async fn from_lerobot(place: &str, tensors: &Checkpoint) -> Result<Vec<u8>> {
        let next_step = "Give the file of a LeRobot policy whose name ends in _normalizer_processor.safetensors";
        let mut parts = json!({});
        for (part, feature) in [("state", "observation.state"), ("actions", "action")] {
            for key in ["mean", "std", "q01", "q99"] {
                let name = format!("{feature}.{key}");
                let Some(info) = tensors.tensors().get(&name) else { continue };
                if info.dtype != Dtype::F32 || info.size_bytes > 4 * MOST_JOINTS {
                    return Err(invalid(
                        place,
                        format!("`{name}` is not a list of F32, one for each joint"),
                        next_step,
                    ));
                }
                let mut values = vec![0_f32; info.size_bytes as usize / 4];
                tensors.read(&name, 0, bytemuck::cast_slice_mut(&mut values)).await?;
                parts[part][key] = json!(values);
            }
            if parts[part].is_null() {
                return Err(invalid(place, format!("it has no statistics of `{feature}`"), next_step));
            }
        }
        Ok(json!({"norm_stats": parts}).to_string().into())
    }

    /// How many the state and the action have, without the padding at their ends.
    pub fn joints(&self) -> [usize; 2] {
        [&self.state, &self.actions].map(|Spread { mean, q01, q99, .. }| {
            let lists = [Some(mean), q01.as_ref(), q99.as_ref()].into_iter().flatten();
            lists.filter_map(|list| list.iter().rposition(|&value| value != 0.0)).max().map_or(0, |last| last + 1)
        })
    }

    /// Over the states and the whole action chunks of `frames`, as the policy gets them.
    pub fn of(recordings: &Recordings, frames: &[usize], joints: &Joints, horizon: usize) -> Self {
        Self {
            state: Spread::of(frames, recordings.state_width, |frame| joints.converted(recordings, frame, 0).0),
            actions: Spread::of(frames, recordings.action_width, |frame| {
                joints.converted(recordings, frame, horizon).1
            }),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&Stored { norm_stats: self.clone() }).expect("it is lists of numbers") + "\n"
    }
}

#[derive(Clone, Copy)]
struct Sums {
    count: f64,
    sum: f64,
    squares: f64,
    least: f64,
    most: f64,
}

impl Sums {
    const NONE: Self = Self { count: 0.0, sum: 0.0, squares: 0.0, least: f64::INFINITY, most: f64::NEG_INFINITY };

    fn add(&mut self, other: Self) {
        (self.count, self.sum) = (self.count + other.count, self.sum + other.sum);
        self.squares += other.squares;
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
    }
}

impl Spread {
    /// `values` gives a frame's rows of `width`. A quantile is the low edge of its bin, as in openpi.
    fn of(frames: &[usize], width: usize, values: impl Fn(usize) -> Vec<f64> + Sync) -> Self {
        let each = |frames: &[usize], visit: &mut dyn FnMut(usize, f64)| {
            for &frame in frames {
                (0..width).cycle().zip(values(frame)).for_each(|(joint, value)| visit(joint, value));
            }
        };
        let piece = |frames: &[usize]| {
            let mut sums = vec![Sums::NONE; width];
            each(frames, &mut |joint, x| {
                sums[joint].add(Sums { count: 1.0, sum: x, squares: x * x, least: x, most: x })
            });
            sums
        };
        let mut sums = vec![Sums::NONE; width];
        for piece in frames.par_chunks(PIECE_FRAMES).map(piece).collect::<Vec<_>>() {
            sums.iter_mut().zip(piece).for_each(|(sums, more)| sums.add(more));
        }
        let bin_width = |joint: usize| (sums[joint].most - sums[joint].least) / BINS as f64;
        let histogram = |frames: &[usize]| {
            let mut counts = vec![0_u64; width * BINS];
            let bin = |joint: usize, x: f64| (((x - sums[joint].least) / bin_width(joint)) as usize).min(BINS - 1);
            each(frames, &mut |joint, x| counts[joint * BINS + bin(joint, x)] += 1);
            counts
        };
        let merge = |a: Vec<u64>, b: Vec<u64>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
        let counts = frames.par_chunks(PIECE_FRAMES).map(histogram).reduce(|| vec![0; width * BINS], merge);
        let quantiles = |share: f64| {
            let quantile = |(joint, counts): (usize, &[u64])| {
                let mut seen = 0;
                let reaches = |count: &u64| {
                    seen += count;
                    seen as f64 >= share * sums[joint].count
                };
                sums[joint].least + counts.iter().position(reaches).unwrap_or(0) as f64 * bin_width(joint)
            };
            Some(counts.chunks(BINS).enumerate().map(quantile).collect())
        };
        let deviation = |sums: &Sums| (sums.squares / sums.count - (sums.sum / sums.count).powi(2)).max(0.0).sqrt();
        let (mean, std) = sums.iter().map(|sums| (sums.sum / sums.count, deviation(sums))).unzip();
        Self { mean, std, q01: quantiles(0.01), q99: quantiles(0.99) }
    }

    pub fn normalised(&self, scaling: Scaling, joint: usize, value: f64) -> f64 {
        let (origin, unit, start) = self.line(scaling, joint);
        (value - origin) / unit + start
    }

    pub fn restored(&self, scaling: Scaling, joint: usize, value: f64) -> f64 {
        let (origin, unit, start) = self.line(scaling, joint);
        (value - start) * unit + origin
    }

    /// A value, the distance from it that counts as one, and what it becomes.
    fn line(&self, scaling: Scaling, joint: usize) -> (f64, f64, f64) {
        match (scaling, &self.q01, &self.q99) {
            (Scaling::Quantiles, Some(low), Some(high)) => {
                (low[joint], (high[joint] - low[joint] + EPSILON) / 2.0, -1.0)
            }
            _ => (self.mean[joint], self.std[joint] + EPSILON, 0.0),
        }
    }
}
