//! Picks the fastest variant of each kernel that gives the portable one's results on this very device.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use web_time::Instant;
use willfit_graph::{DType, DeviceError, Transpose};
use willfit_shaders::{Style, Tiling};

use crate::choices::{Offers, Size};
use crate::trial::{BUFFER_BYTES, STAGING, Trial};
use crate::{Adapter, Choices, GpuExecutor, Kind};

/// A timing repeats its trial for about this long, and the best of three counts.
const ROUND_SECONDS: f64 = 0.02;
/// A variant must take less than this share of the best time so far, which noise alone seldom gives.
const CLEAR_WIN: f64 = 0.97;
/// Of an error, as a share of the output's largest value.
const F32_TOLERANCE: f32 = 1e-4;
const F16_TOLERANCE: f32 = 5e-3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuned {
    pub choices: Choices,
    /// Of the fastest product that was timed.
    pub flops_per_second: Option<f64>,
    /// The variants that failed their check.
    pub rejected: Vec<String>,
}

/// Works on a device of its own, which it closes. It starts no new trial after `budget`.
///
/// With no budget it times nothing: it takes the portable kernels or, with `mixed`, the likeliest of the others, if
/// they pass their checks.
pub async fn tune(adapter: &Adapter, mixed: bool, budget: Option<Duration>) -> Result<Tuned, DeviceError> {
    let offers = Offers::of(adapter, mixed);
    if budget.is_none() && offers.side.is_none() {
        return Ok(Tuned { choices: Choices::PORTABLE, flops_per_second: None, rejected: Vec::new() });
    }
    let mut tuner = Tuner::open(adapter, mixed, budget).await?;
    // Where a small product already fills the device, or nothing is timed, a large one would tell nothing new. No side
    // is a multiple of a tile.
    let small = budget.is_none() || adapter.info().kind == Kind::Software;
    let (tokens, width) = if small { (248, 504) } else { (1016, 1528) };
    let large = [2040, 2040, 1016];

    // The most important first, in case time runs out.
    for transpose in [Transpose::Nt, Transpose::Nn] {
        tuner.product(Size::Medium, transpose, [tokens, if small { width } else { 760 }, width], &offers).await?;
        if !small {
            tuner.product(Size::Large, transpose, large, &offers).await?;
        }
    }
    let styles = offers.styles().into_iter().skip(1).filter_map(|attention| {
        let choices = Choices { attention, ..tuner.tuned.choices };
        tuner.candidate(format!("attention as {attention:?}"), choices, matches!(attention, Style::Cooperative(_)))
    });
    let styles = styles.collect();
    tuner.contest(&Trial::attention(tokens, if small { 4 } else { 16 }), styles).await?;
    if offers.subgroups {
        let candidate = Choices { subgroups: true, ..tuner.tuned.choices };
        let trial = Trial::reductions(tokens, width);
        tuner.contest(&trial, vec![("subgroup reductions".to_owned(), candidate, F32_TOLERANCE)]).await?;
    }
    for transpose in [Transpose::Nt, Transpose::Nn, Transpose::Tn].into_iter().filter(|_| budget.is_some()) {
        let shape = if transpose == Transpose::Tn { [16, width, 2 * tokens] } else { [2 * tokens, 16, width] };
        tuner.product(Size::Thin, transpose, shape, &offers).await?;
    }
    tuner.product(Size::Medium, Transpose::Tn, [if small { width } else { 760 }, width, tokens], &offers).await?;
    if small {
        let products = &mut tuner.tuned.choices.products;
        products[Size::Large as usize] = products[Size::Medium as usize];
    } else {
        tuner.product(Size::Large, Transpose::Tn, large, &offers).await?;
    }
    Ok(tuner.tuned)
}

/// Its name, the choices with it, and its tolerance.
type Candidate = (String, Choices, f32);

struct Tuner<'a> {
    adapter: &'a Adapter,
    mixed: bool,
    gpu: GpuExecutor,
    deadline: Option<Instant>,
    tuned: Tuned,
}

impl<'a> Tuner<'a> {
    async fn open(adapter: &'a Adapter, mixed: bool, budget: Option<Duration>) -> Result<Self, DeviceError> {
        let deadline = budget.map(|budget| Instant::now() + budget);
        let gpu = GpuExecutor::tunable(adapter, mixed, &[BUFFER_BYTES], STAGING).await?;
        let tuned = Tuned { choices: Choices::PORTABLE, flops_per_second: None, rejected: Vec::new() };
        Ok(Self { adapter, mixed, gpu, deadline, tuned })
    }

    /// When nothing is timed, only the variants that `narrow` to f16 are tried.
    fn candidate(&self, name: String, choices: Choices, narrows: bool) -> Option<Candidate> {
        (narrows || self.deadline.is_some()).then_some((
            name,
            choices,
            if narrows { F16_TOLERANCE } else { F32_TOLERANCE },
        ))
    }

    async fn product(
        &mut self,
        size: Size,
        transpose: Transpose,
        shape: [u32; 3],
        offers: &Offers,
    ) -> Result<(), DeviceError> {
        let mut candidates = Vec::new();
        for tiling in offers.tilings(size).into_iter().skip(1) {
            let narrows = matches!(tiling, Tiling::Cooperative { .. });
            let mut choices = self.tuned.choices;
            choices.products[size as usize][transpose as usize] = tiling;
            candidates.extend(self.candidate(
                format!("{size:?} {transpose:?} products as {tiling:?}"),
                choices,
                narrows,
            ));
        }
        let dtype = if size == Size::Thin || transpose == Transpose::Tn { DType::F32 } else { DType::Bf16 };
        if let Some(seconds) = self.contest(&Trial::product(transpose, dtype, shape), candidates).await? {
            let rate = 2.0 * shape.map(f64::from).iter().product::<f64>() / seconds;
            self.tuned.flops_per_second = Some(self.tuned.flops_per_second.map_or(rate, |best| best.max(rate)));
        }
        Ok(())
    }

    /// Sets the candidates against the portable kernel, and returns the winner's time.
    async fn contest(&mut self, trial: &Trial, candidates: Vec<Candidate>) -> Result<Option<f64>, DeviceError> {
        if self.is_late() {
            return Ok(None);
        }
        self.gpu.choices = Choices::PORTABLE;
        trial.load(&mut self.gpu).await?;
        let expected = trial.results(&mut self.gpu).await?;
        let mut best_seconds = if self.deadline.is_some() { Some(self.time(trial, f64::MAX).await?) } else { None };
        for (name, choices, tolerance) in candidates {
            if self.is_late() {
                break;
            }
            self.gpu.choices = choices;
            let results = trial.results(&mut self.gpu).await;
            if results.is_err() {
                // A device that has refused a kernel refuses all that follows.
                self.gpu = GpuExecutor::tunable(self.adapter, self.mixed, &[BUFFER_BYTES], STAGING).await?;
                trial.load(&mut self.gpu).await?;
            }
            if !results
                .is_ok_and(|results| results.iter().zip(&expected).all(|(got, want)| agree(got, want, tolerance)))
            {
                self.tuned.rejected.push(name);
                continue;
            }
            let Some(best) = best_seconds else {
                self.tuned.choices = choices;
                break;
            };
            let seconds = self.time(trial, best).await?;
            if seconds < CLEAR_WIN * best {
                (self.tuned.choices, best_seconds) = (choices, Some(seconds));
            }
        }
        Ok(best_seconds)
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Gives up early on a variant that is far behind `rival_seconds`.
    async fn time(&mut self, trial: &Trial, rival_seconds: f64) -> Result<f64, DeviceError> {
        let (mut best, mut repeats) = (f64::MAX, 1);
        for round in 0..4 {
            let started = Instant::now();
            trial.run(&mut self.gpu, repeats).await?;
            best = best.min(started.elapsed().as_secs_f64() / f64::from(repeats));
            // The first round finds how many repeats hide the wait for the device.
            repeats = (ROUND_SECONDS / best).clamp(1.0, 256.0) as u32;
            if round > 0 && best > 1.5 * rival_seconds {
                break;
            }
        }
        Ok(best)
    }
}

fn agree(got: &[f32], want: &[f32], tolerance: f32) -> bool {
    let bound = tolerance * want.iter().fold(0.0, |largest, value| value.abs().max(largest));
    got.iter().zip(want).all(|(got, want)| (got - want).abs() <= bound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_and_refused_variants_are_rejected() {
        pollster::block_on(async {
            let adapter = crate::adapters().await.into_iter().next().expect("wgpu found no adapter");
            let mut tuner = Tuner::open(&adapter, false, None).await.unwrap();
            let with = |name: &str, tiling| {
                (name.to_owned(), Choices { products: [[tiling; 3]; 3], ..Choices::PORTABLE }, F32_TOLERANCE)
            };
            // A tile of 32 has too few invocations to fetch `b`, and this device was opened without f16.
            let candidates = vec![
                with("wrong", Tiling::Wide { tile: 32 }),
                with("refused", Tiling::Cooperative { side: willfit_shaders::Side::Eight, tile: 32, threads: 32 }),
                with("right", Tiling::Deep { tile: 32 }),
            ];
            let right = candidates[2].1;
            tuner.contest(&Trial::product(Transpose::Nt, DType::Bf16, [72, 136, 104]), candidates).await.unwrap();
            assert_eq!(tuner.tuned.rejected, ["wrong", "refused"]);
            assert_eq!(tuner.tuned.choices, right);
        });
    }
}
