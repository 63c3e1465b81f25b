//! Which rows each step trains, and at what rate.

use pollster::block_on;
use willfit_train::{ErrorKind, Settings, StepMetrics, Task};

use crate::fixture::{self, Fixture};
use crate::{assert_close, with};

fn all_steps(settings: &Settings) -> Vec<StepMetrics> {
    let mut run = fixture::start(settings, Task::Train);
    std::iter::from_fn(|| block_on(run.step()).unwrap()).collect()
}

#[test]
fn every_epoch_feeds_every_row_once_in_a_new_order() {
    let mut settings = with(&Fixture::new("llama3").settings, "batch = 4; epochs = 2.0");
    settings.no_shuffle = false;
    let rows = std::fs::read_to_string(&settings.data[0]).unwrap();
    let length = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["input_ids"].as_array().unwrap().len();
    let total = rows.lines().map(length).sum::<usize>() as u64;

    let tokens: Vec<u64> = all_steps(&settings).iter().map(|step| step.tokens).collect();
    // Nine rows make two whole batches and a partial one.
    assert_eq!(tokens.chunks(3).map(|epoch| epoch.iter().sum()).collect::<Vec<u64>>(), [total; 2]);
    assert_ne!(tokens[..3], tokens[3..]);
}

#[test]
fn the_rate_warms_up_and_then_follows_its_schedule() {
    // The cosine's are (1 + cos(kπ/4)) / 2.
    let schedules = [
        ("constant", [0.5, 1.0, 1.0, 1.0, 1.0, 1.0]),
        ("linear", [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1.0, 1.0, 0.853_553_4, 0.5, 0.146_446_6]),
    ];
    for (schedule, shares) in schedules {
        let changes = format!("schedule = '{schedule}'; warmup = 2; steps = 6; batch = 1; lr = 0.001");
        let steps = all_steps(&with(&Fixture::new("llama3").settings, &changes));
        assert_eq!(steps.len(), shares.len());
        for (step, share) in steps.iter().zip(shares) {
            assert_close(&format!("{schedule}: the rate of step {}", step.step), step.lr, 0.001 * share, 1e-6);
        }
    }
}

#[test]
fn a_run_that_diverges_stops_and_says_so() {
    let changes = "optimizer = 'sgd'; lr = 9e5; weight_decay = 9e5; clip = 0.0; steps = 30";
    let mut run = fixture::start(&with(&Fixture::new("full").settings, changes), Task::Train);
    let error = loop {
        match block_on(run.step()) {
            Ok(step) => assert!(step.expect("it should have failed by now").loss.is_finite()),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert!(error.to_string().contains("--lr"), "{error}");
}

/// A GPU starts the next step early, in memory that an evaluation then overwrites.
#[test]
fn an_evaluation_between_gpu_steps_changes_nothing() {
    let mut settings = with(&Fixture::new("dora").settings, fixture::GPU);
    settings.eval_data.clone_from(&settings.data);
    let [plain, interrupted] = [false, true].map(|evaluates| {
        let mut run = fixture::start(&settings, Task::Train);
        let mut steps = Vec::new();
        while let Some(step) = block_on(run.step()).unwrap() {
            steps.push((step.loss, step.grad_norm));
            if evaluates {
                block_on(run.evaluate()).unwrap();
            }
        }
        steps
    });
    assert_eq!((plain.len(), &plain), (3, &interrupted));
}
