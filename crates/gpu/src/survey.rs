//! Checks all that a device could be asked to run, for `willfit doctor`.

use std::collections::HashSet;

use serde::Serialize;
use willfit_graph::{DeviceError, Executor, Matrix, Op, Transpose};
use willfit_shaders::Kernel;

use crate::choices::Offers;
use crate::contest::{Contest, Variant, kernels, untimed_order};
use crate::tester::{CHECK_SIDE, pipelines};
use crate::{Choices, Tester, Trial, Verdict};

#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    pub pipelines: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

struct Case {
    trial: Trial,
    choices: Choices,
    /// `None` for an op with no variants.
    family: Option<String>,
}

/// Checks every pipeline that `ops` get when nothing is timed, and every other variant that the adapter offers on one
/// of them. Types go round the variants, since every pairing would take many minutes to compile.
///
/// `progress` gets the share that is done.
pub async fn survey<E: Executor>(
    mut tester: Tester<'_, E>,
    ops: &[Op<Matrix>],
    progress: impl Fn(f64),
) -> Result<Vec<Checked>, DeviceError> {
    let mut cases = cases(&Offers::of(tester.adapter, tester.mixed), ops);
    let mut seen = HashSet::new();
    cases.retain(|case| seen.insert(pipelines(&case.trial, &case.choices)));
    cases.iter().for_each(|case| tester.reserve(&case.trial));

    let mut checked = Vec::new();
    for Case { trial, choices, family } in &cases {
        let pipelines = pipelines(trial, choices);
        let verdict = tester.check(trial, *choices, family.as_ref().unwrap_or(&pipelines)).await?;
        checked.push(Checked { pipelines, verdict });
        progress(checked.len() as f64 / cases.len() as f64);
    }
    Ok(checked)
}

impl Case {
    fn new(op: &Op<Matrix>, variant: Variant) -> Self {
        Self { trial: Trial::new(op, CHECK_SIDE), choices: variant.at_any_size(), family: Some(variant.family()) }
    }

    fn kernels(&self) -> Vec<Kernel> {
        kernels(&self.trial.op, &self.choices)
    }

    /// Equal for cases that differ only in their types, their head size or an adapter.
    fn shader(&self) -> (Option<Transpose>, Vec<&'static str>) {
        let transpose = match self.trial.op {
            Op::Matmul { transpose, .. } | Op::AdaptedMatmul { transpose, .. } => Some(transpose),
            _ => None,
        };
        (transpose, self.kernels().iter().map(|kernel| kernel.shader().entry_point).collect())
    }
}

fn cases(offers: &Offers, ops: &[Op<Matrix>]) -> Vec<Case> {
    let contests = Contest::all(offers, ops);
    let mut cases = Vec::new();
    for contest in &contests {
        let untimed = untimed_order(&contest.variants, offers)[0];
        cases.extend(contest.ops.iter().map(|op| Case::new(op, untimed)));
    }
    let plain = ops.iter().filter(|op| !contests.iter().any(|contest| contest.decides(op)));
    cases.extend(plain.map(|op| Case { trial: Trial::new(op, CHECK_SIDE), choices: Choices::PORTABLE, family: None }));

    let mut tried = Vec::new();
    for contest in &contests {
        for (turn, &variant) in contest.variants.iter().enumerate() {
            for op in contest.ops.iter().cycle().skip(turn).take(contest.ops.len()) {
                let case = Case::new(op, variant);
                // A variant may hand some types or head sizes to the portable kernel.
                let is_its_own = turn == 0 || case.kernels() != Case::new(op, contest.variants[0]).kernels();
                let key = (case.choices, case.shader());
                if is_its_own && !tried.contains(&key) {
                    tried.push(key);
                    cases.push(case);
                }
            }
        }
    }
    cases
}
