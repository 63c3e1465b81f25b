use pollster::block_on;
use willfit_cpu::CpuExecutor;
use willfit_ops::{DType, Region};
use willfit_shaders::Tiling;

use super::*;
use crate::Journal;
use crate::choices::Size;

const AMPLE: Budget = Budget { timing: Duration::MAX, total: Duration::MAX };

#[derive(Default)]
struct Notes {
    crashed: Vec<&'static str>,
    begun: Vec<String>,
}

impl Journal for Notes {
    fn crashed(&self, family: &str) -> bool {
        self.crashed.contains(&family)
    }

    fn begin(&mut self, family: &str) {
        self.begun.push(family.to_owned());
    }

    fn end(&mut self) {}
}

fn adapter() -> Adapter {
    block_on(crate::adapters()).into_iter().next().expect("wgpu found no adapter")
}

/// With few rows it is thin, and thin products have the fewest variants.
fn product(rows: u32, dtype: DType) -> Op<Matrix> {
    let matrix = |rows, cols, dtype: DType| {
        let binding = Region { buffer: 0, offset_bytes: 0, size_bytes: 0 };
        Matrix { binding, offset_bytes: 0, stride_bytes: 0, rows, cols, dtype, first_token: 0 }
    };
    let (a, b, c) = (matrix(rows, 4096, DType::F32), matrix(1024, 4096, dtype), matrix(rows, 1024, DType::F32));
    Op::Matmul { a, b, c, peak: None, transpose: Transpose::Nt, scale: 1.0, accumulate: true }
}

fn tuned(ops: &[Op<Matrix>], notes: &mut Notes, findings: &mut Findings, budget: Budget) -> Tuned {
    let adapter = adapter();
    block_on(tune(Tester::new(&adapter, false, CpuExecutor::new, notes), ops, findings, Some(budget), || ())).unwrap()
}

#[test]
fn wrong_and_refused_variants_are_rejected() {
    let (adapter, mut notes, mut findings) = (adapter(), Notes::default(), Findings::default());
    let tester = Tester::new(&adapter, false, CpuExecutor::new, &mut notes);
    let mut tuner = Tuner::new(tester, &mut findings);
    // A wide tile of 32 has too few invocations to fetch `b`, and no device has room for one of 4,096.
    let tilings =
        [Tiling::Wide { tile: 64 }, Tiling::Wide { tile: 32 }, Tiling::Wide { tile: 4096 }, Tiling::Deep { tile: 8 }];
    let variants = tilings.map(|tiling| Variant::Product(Size::Medium, Transpose::Nt, tiling)).to_vec();
    let contest = Contest { variants: variants.clone(), ops: vec![product(72, DType::Bf16)] };
    assert_eq!(block_on(tuner.first_right(&contest, variants[1..].to_vec())).unwrap(), variants[3]);
    assert_eq!(tuner.tuned.rejected.len(), 2, "{:?}", tuner.tuned.rejected);
}

#[test]
fn tuning_that_is_cut_short_goes_on_at_the_next_start_and_compiling_is_not_counted() {
    let (ops, mut findings) = ([product(16, DType::Bf16)], Findings::default());
    let variants = Offers::of(&adapter(), false).tilings(Size::Thin).len();
    // Less than any compilation takes, and than any timing.
    let brief = Budget { timing: Duration::from_nanos(1), ..AMPLE };
    for start in 1..=variants {
        let tuned = tuned(&ops, &mut Notes::default(), &mut findings, brief);
        assert_eq!((findings.seconds.len(), tuned.cut_short), (start, start < variants));
    }
    let mut notes = Notes::default();
    assert!(!tuned(&ops, &mut notes, &mut findings, brief).cut_short);
    assert!(notes.begun.is_empty(), "{:?} was tried again", notes.begun);
}

#[test]
fn the_winner_is_checked_on_each_of_a_runs_types_and_a_family_that_crashed_is_left_out() {
    let ops = [product(16, DType::Bf16), product(8, DType::F32)];
    let trial = Trial::new(&ops[0], timed_side(&adapter()));
    let mut findings = Findings::default();
    for tiling in Offers::of(&adapter(), false).tilings(Size::Thin) {
        let seconds = match tiling {
            Tiling::Strip => 1.0,
            Tiling::Deep { tile: 8 } => 2.0,
            _ => 3.0,
        };
        findings.seconds.insert(timing_key(&trial, Variant::Product(Size::Thin, Transpose::Nt, tiling)), seconds);
    }
    let mut notes = Notes { crashed: vec!["products as Strip"], ..Default::default() };
    let tuned = tuned(&ops, &mut notes, &mut findings, AMPLE);
    assert_eq!(tuned.choices.products[Size::Thin as usize][Transpose::Nt as usize], Tiling::Deep { tile: 8 });
    assert_eq!(Vec::from_iter(tuned.crashed), ["products as Strip"]);
    assert_eq!(notes.begun, ["products as Deep { tile: 8 }"; 2]);
    for op in &ops {
        assert_eq!(findings.checks.get(&pipelines(&Trial { op: op.clone() }, &tuned.choices)), Some(&true));
    }
}
