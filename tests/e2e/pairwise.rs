//! An objective that is no sum over tokens, written outside the library: DPO, against PyTorch and PEFT.

use pollster::block_on;
use willfit_train::internal::{
    Batch, BatchRequest, GroupLoss, Inputs, Needs, Objective, RowScores, RowSet, Scoring, text_batch,
};
use willfit_train::{Result, Settings, Setup, Task};

use crate::fixture::{CPU, Fixture, GPU, Outcome};
use crate::{assert_close, with};

const BETA: f64 = 0.1;

/// Each even row is preferred to the next.
struct Dpo;

impl Objective for Dpo {
    fn needs(&self) -> Needs {
        Needs { group_rows: 2, scoring: Scoring::ModelAndBase, ..Needs::default() }
    }

    fn batch(&self, inputs: &Inputs, request: &BatchRequest) -> Result<Batch> {
        Ok(Batch { loss_terms: request.rows.len() as f64 / 2.0, ..text_batch(inputs, request, 2)? })
    }

    fn weigh(&self, _: RowSet, pair: &[RowScores]) -> GroupLoss {
        assert!(pair[0].row.is_multiple_of(2) && pair[1].row == pair[0].row + 1, "a pair stays together");
        let sum = |scores: &[f32]| scores.iter().copied().map(f64::from).sum::<f64>();
        let log_ratio = |row: &RowScores| sum(row.log_probs) - sum(row.base_log_probs);
        let margin = BETA * (log_ratio(&pair[0]) - log_ratio(&pair[1]));
        let pull = (BETA / (1.0 + margin.exp())) as f32;
        let weights = pair.iter().zip([pull, -pull]).map(|(row, weight)| vec![weight; row.log_probs.len()]);
        GroupLoss { loss: (-margin).exp().ln_1p(), weights: weights.collect() }
    }
}

fn set_up(settings: Settings) -> Result<Setup> {
    block_on(Setup::new(settings, Task::Train, drop))?.with_objective(Dpo)
}

fn trains_alike(name: &'static str, changes: &str) {
    let fixture = Fixture::new(name);
    let mut settings = with(&fixture.settings, changes);
    settings.eval_data.clone_from(&settings.data);
    let mut run = block_on(set_up(settings).unwrap().start_with(true)).unwrap();
    let untrained = block_on(run.evaluate()).unwrap().loss;
    assert_close("the untrained loss", untrained, fixture.expected["eval_loss"].as_f64().unwrap(), 1e-5);
    Outcome::of(&mut run).assert_matches(&fixture.reference(), &fixture.initial(), 1.0, changes);
}

/// In the second set of levers, the two rows of a pair fall into different micro-batches.
#[test]
fn trains_on_the_cpu() {
    let small =
        "micro_batch_tokens = 70; block_tokens = 12; recompute = 'nested'; pin_offload = ['weights', 'optimizer']";
    for name in ["pairwise", "pairwise_dora"] {
        trains_alike(name, CPU);
        trains_alike(name, &format!("{CPU}; memory = '1GiB'; offload = 'auto'; {small}"));
    }
}

#[test]
fn trains_on_the_gpu() {
    trains_alike("pairwise", GPU);
}

#[test]
fn what_would_break_a_pair_or_the_reference_is_refused() {
    let settings = Fixture::new("pairwise").settings;
    let refusal = |settings| set_up(settings).err().unwrap().to_string();
    for changes in ["batch = 3", "data_slice = ':11'", "eval_split = 0.5"] {
        assert!(refusal(with(&settings, changes)).contains("groups of 2"), "{changes}");
    }
    let mut full = with(&settings, "method = 'full'");
    full.adapter = None;
    assert!(refusal(full).contains("compares with the base model"));
}

/// In one step of all the rows, their order cannot matter.
#[test]
fn shuffling_keeps_the_pairs() {
    let fixture = Fixture::new("pairwise");
    let mut settings = with(&fixture.settings, "batch = 12; seed = 5");
    settings.no_shuffle = false;
    let mut run = block_on(set_up(settings).unwrap().start()).unwrap();
    let loss = block_on(run.step()).unwrap().unwrap().loss;
    assert_close("the first loss", loss, fixture.expected["eval_loss"].as_f64().unwrap(), 1e-5);
}
