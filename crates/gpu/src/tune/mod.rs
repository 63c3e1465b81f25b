//! Picks, for a run's own ops, the fastest variant of each kernel that gives right results on this very device.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use web_time::Instant;
use willfit_ops::{DeviceError, Executor, Matrix, Op, Transpose};

use crate::choices::Offers;
use crate::contest::{Contest, Variant, untimed_order};
use crate::tester::{CHECK_SIDE, pipelines};
use crate::{Adapter, AdapterKind, Choices, Tester, Trial, Verdict};

/// A variant must take less than this share of the portable kernel's time, which noise alone seldom gives.
const CLEAR_WIN: f64 = 0.97;
/// A variant that takes this many times the best time so far is not measured closely.
const HOPELESS: f64 = 1.5;

/// All that trials have shown of one adapter, driver and precision. Choices follow from these and a run's ops, so no
/// trial is made twice, and tuning that is cut short goes on where it stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// Whether these pipelines gave the right result.
    pub checks: BTreeMap<String, bool>,
    /// By pipelines and shapes.
    pub seconds: BTreeMap<String, f64>,
    /// Of the fastest product that was timed and chosen.
    pub flops_per_second: Option<f64>,
}

/// No timing starts once either is spent. Checks always run.
#[derive(Clone, Copy)]
pub struct Budget {
    /// For the timings themselves. Compiling does not count.
    pub timing: Duration,
    pub total: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tuned {
    pub choices: Choices,
    /// The pipelines that were wrong, or that the driver refused.
    pub rejected: BTreeSet<String>,
    /// The families that were left out because they crashed an earlier process.
    pub crashed: BTreeSet<String>,
    /// Whether the budget left some of the ops with the untimed choice.
    pub cut_short: bool,
}

/// Variants are timed on the first of `ops` that they bear on, so those that matter most should come first.
///
/// Makes the trials that `findings` lacks, and adds them to it. With no budget it times nothing. `announce` is called
/// before the first timing.
pub async fn tune<E: Executor>(
    tester: Tester<'_, E>,
    ops: &[Op<Matrix>],
    findings: &mut Findings,
    budget: Option<Budget>,
    announce: impl FnOnce(),
) -> Result<Tuned, DeviceError> {
    let offers = Offers::of(tester.adapter, tester.mixed);
    let side = timed_side(tester.adapter);
    let mut tuner = Tuner::new(tester, findings);
    let contests = Contest::all(&offers, ops);
    let timed: Vec<_> = contests.iter().map(|contest| Trial::new(&contest.ops[0], side)).collect();
    if budget.is_some() {
        timed.iter().for_each(|trial| tuner.tester.reserve(trial));
    }
    let mut announce = Some(announce);
    for (contest, trial) in contests.iter().zip(&timed) {
        let ranking = match budget {
            Some(budget) => tuner.rank(&contest.variants, trial, budget, &mut announce).await?,
            None => None,
        };
        let order = ranking.unwrap_or_else(|| untimed_order(&contest.variants, &offers));
        let winner = tuner.first_right(contest, order).await?;
        tuner.tuned.choices = winner.apply(tuner.tuned.choices);
        tuner.note_rate(trial, winner);
    }
    Ok(tuner.tuned)
}

/// A small product already fills a software device.
fn timed_side(adapter: &Adapter) -> u32 {
    if adapter.kind() == AdapterKind::Software { 384 } else { 2048 }
}

struct Tuner<'a, 'b, E> {
    tester: Tester<'a, E>,
    findings: &'b mut Findings,
    started: Instant,
    tuned: Tuned,
}

impl<'a, 'b, E: Executor> Tuner<'a, 'b, E> {
    fn new(tester: Tester<'a, E>, findings: &'b mut Findings) -> Self {
        let tuned =
            Tuned { choices: Choices::PORTABLE, rejected: BTreeSet::new(), crashed: BTreeSet::new(), cut_short: false };
        Self { tester, findings, started: Instant::now(), tuned }
    }

    /// The variants that run, fastest first. `None` if the budget ends before all are timed.
    async fn rank(
        &mut self,
        variants: &[Variant],
        trial: &Trial,
        budget: Budget,
        announce: &mut Option<impl FnOnce()>,
    ) -> Result<Option<Vec<Variant>>, DeviceError> {
        let mut times: Vec<(f64, Variant)> = Vec::new();
        for &variant in variants {
            let (choices, key) = (variant.at_any_size(), timing_key(trial, variant));
            let name = pipelines(trial, &choices);
            if self.tester.journal.crashed(&variant.family()) {
                self.tuned.crashed.extend((variant != variants[0]).then(|| variant.family()));
                continue;
            }
            if !self.findings.seconds.contains_key(&key) && self.findings.checks.get(&name) != Some(&false) {
                if self.tester.timing >= budget.timing || self.started.elapsed() >= budget.total {
                    self.tuned.cut_short = true;
                    return Ok(None);
                }
                if let Some(announce) = announce.take() {
                    announce();
                }
                let hopeless_seconds = times.iter().map(|(seconds, _)| HOPELESS * seconds).fold(f64::MAX, f64::min);
                match self.tester.time(trial, choices, &variant.family(), hopeless_seconds).await? {
                    Some(seconds) => _ = self.findings.seconds.insert(key.clone(), seconds),
                    None => _ = self.findings.checks.insert(name.clone(), false),
                }
            }
            match self.findings.seconds.get(&key) {
                Some(&seconds) if variant == variants[0] => times.push((CLEAR_WIN * seconds, variant)),
                Some(&seconds) => times.push((seconds, variant)),
                None => _ = self.tuned.rejected.insert(name),
            }
        }
        times.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(Some(times.into_iter().map(|(_, variant)| variant).collect()))
    }

    /// The portable variant is the last resort, so there is no point in checking it.
    async fn first_right(&mut self, contest: &Contest, order: Vec<Variant>) -> Result<Variant, DeviceError> {
        let portable = contest.variants[0];
        for variant in order.into_iter().take_while(|&variant| variant != portable) {
            if self.is_right(contest, variant).await? {
                return Ok(variant);
            }
        }
        Ok(portable)
    }

    /// Checks each pipeline that the variant would give the contest's ops.
    async fn is_right(&mut self, contest: &Contest, variant: Variant) -> Result<bool, DeviceError> {
        let (choices, family) = (variant.at_any_size(), variant.family());
        if self.tester.journal.crashed(&family) {
            self.tuned.crashed.insert(family);
            return Ok(false);
        }
        for trial in contest.ops.iter().map(|op| Trial::new(op, CHECK_SIDE)) {
            let name = pipelines(&trial, &choices);
            if !self.findings.checks.contains_key(&name) {
                let verdict = self.tester.check(&trial, choices, &family).await?;
                self.findings.checks.insert(name.clone(), matches!(verdict, Verdict::Right { .. }));
            }
            if !self.findings.checks[&name] {
                self.tuned.rejected.insert(name);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn note_rate(&mut self, trial: &Trial, winner: Variant) {
        if let Op::Matmul { a, c, transpose, .. } | Op::AdaptedMatmul { a, c, transpose, .. } = &trial.op
            && let Some(seconds) = self.findings.seconds.get(&timing_key(trial, winner))
        {
            let k = if *transpose == Transpose::Tn { a.rows } else { a.cols };
            let rate = 2.0 * f64::from(c.rows) * f64::from(c.cols) * f64::from(k) / seconds;
            self.findings.flops_per_second = Some(rate.max(self.findings.flops_per_second.unwrap_or(0.0)));
        }
    }
}

fn timing_key(trial: &Trial, variant: Variant) -> String {
    let shapes = Vec::from_iter(trial.op.operands().iter().map(|matrix| format!("{}x{}", matrix.rows, matrix.cols)));
    format!("{} on {}", pipelines(trial, &variant.at_any_size()), shapes.join(", "))
}
