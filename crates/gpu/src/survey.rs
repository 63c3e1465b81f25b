//! Checks all that a device could be asked to run, for `willfit doctor`.

use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;
use web_time::Instant;
use willfit_ops::{DeviceError, Executor, Matrix, Op, Transpose};

use crate::choices::Offers;
use crate::contest::{Contest, Variant, kernels, untimed_order};
use crate::tester::{CHECK_SIDE, pipelines};
use crate::{Choices, Tester, Trial, Verdict};

#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    pub pipelines: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// Mostly for compiling.
    pub seconds: f64,
}

/// Checks every shader and every variant that the adapter offers, each on one of `ops`. Then, until `patience` has
/// passed, it checks the other types and head sizes that `ops` have, on the untimed choice of kernels. Every pairing of
/// a variant and a type would take many minutes to compile.
///
/// `progress` gets the share that is done. Also returns how many cases there was no time for.
pub async fn survey<E: Executor>(
    mut tester: Tester<'_, E>,
    ops: &[Op<Matrix>],
    patience: Duration,
    progress: impl Fn(f64),
) -> Result<(Vec<Checked>, usize), DeviceError> {
    let started = Instant::now();
    let (cases, needed) = cases(&Offers::of(tester.adapter, tester.mixed), ops);
    cases.iter().for_each(|case| tester.reserve(&case.trial));
    let (all, mut checked) = (cases.len(), Vec::new());
    for case in cases {
        if checked.len() >= needed && started.elapsed() > patience {
            break;
        }
        let (begun, pipelines) = (Instant::now(), case.pipelines());
        let family = case.variant.map_or(pipelines.clone(), Variant::family);
        let verdict = tester.check(&case.trial, case.choices(), &family).await?;
        checked.push(Checked { pipelines, verdict, seconds: begun.elapsed().as_secs_f64() });
        progress(checked.len() as f64 / all as f64);
    }
    let left = all - checked.len();
    Ok((checked, left))
}

struct Case {
    trial: Trial,
    /// `None` for an op that has no variants.
    variant: Option<Variant>,
}

impl Case {
    fn new(op: &Op<Matrix>, variant: Option<Variant>) -> Self {
        Self { trial: Trial::new(op, CHECK_SIDE), variant }
    }

    fn choices(&self) -> Choices {
        self.variant.map_or(Choices::PORTABLE, Variant::at_any_size)
    }

    fn pipelines(&self) -> String {
        pipelines(&self.trial, &self.choices())
    }

    /// Equal for cases that differ only in their types, their head size or an adapter.
    fn shader(&self) -> (Choices, Option<Transpose>, Vec<&'static str>) {
        let transpose = match self.trial.op {
            Op::Matmul { transpose, .. } | Op::AdaptedMatmul { transpose, .. } => Some(transpose),
            _ => None,
        };
        let kernels = kernels(&self.trial.op, &self.choices());
        (self.choices(), transpose, kernels.iter().map(|kernel| kernel.shader().entry_point).collect())
    }
}

/// With how many of them, from the first, it takes to reach every shader and variant.
fn cases(offers: &Offers, ops: &[Op<Matrix>]) -> (Vec<Case>, usize) {
    let contests = Contest::all(offers, ops);
    // Each with whether a run that times nothing would use it.
    let mut candidates = Vec::new();
    for contest in &contests {
        let (portable, untimed) = (contest.variants[0], untimed_order(&contest.variants, offers)[0]);
        for (turn, &variant) in contest.variants.iter().enumerate() {
            // Products start from different ops, so that the weight types go round the tilings.
            let first = if matches!(variant, Variant::Product(..)) { turn } else { 0 };
            for op in contest.ops.iter().cycle().skip(first).take(contest.ops.len()) {
                let case = Case::new(op, Some(variant));
                // A variant may hand some types or head sizes to the portable kernel.
                if variant == portable || case.pipelines() != Case::new(op, Some(portable)).pipelines() {
                    candidates.push((case, variant == untimed));
                }
            }
        }
    }
    let plain = ops.iter().filter(|op| !contests.iter().any(|contest| contest.decides(op)));
    candidates.extend(plain.map(|op| (Case::new(op, None), true)));

    let (mut needed, mut further) = (Vec::new(), Vec::new());
    let (mut shaders, mut seen) = (Vec::new(), HashSet::new());
    for (case, is_untimed) in candidates {
        if seen.contains(&case.pipelines()) {
            continue;
        }
        let shader = case.shader();
        if !shaders.contains(&shader) {
            shaders.push(shader);
            seen.insert(case.pipelines());
            needed.push(case);
        } else if is_untimed {
            seen.insert(case.pipelines());
            further.push(case);
        }
    }
    let count = needed.len();
    needed.extend(further);
    (needed, count)
}
