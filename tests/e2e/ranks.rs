//! Plans for several ranks. The runs themselves need mpirun, and are among the command's tests.

use willfit_train::PlanReport;

use crate::{assert_close, problem};

const GIB: u64 = 1 << 30;

fn plan(model: &str, changes: &str) -> PlanReport {
    problem::solve(&problem::built_in(model), &crate::with(&Default::default(), changes)).report
}

#[test]
fn pi0_in_full_with_an_average_fits_four_cards_of_24_gb() {
    let plan =
        plan("pi0", "method = 'full'; ema = 0.99; batch = 32; gpu = 'rtx-a5000'; gpus = 4; host_memory = '64GiB'");
    let (ranks, whole_bytes) = (plan.ranks.as_ref().unwrap(), 4 * plan.trainable_parameters);
    let quarter = whole_bytes as f64 / 4.0;
    assert!(plan.fits && plan.budget_bytes < 24 * GIB);
    assert_eq!((plan.batch, ranks.rows, plan.host_budget_bytes), (32, 8, 16 * GIB));
    assert_close("the gradients", plan.host_by_role["gradients"] as f64, quarter, 0.002);
    let moments: u64 = [&plan.by_role, &plan.host_by_role].iter().filter_map(|roles| roles.get("optimizer")).sum();
    assert_close("the moments", moments as f64, 2.0 * quarter, 0.002);
    assert_close("the average", plan.host_by_role["ema"] as f64, quarter, 0.002);
    assert_close("the three together", ranks.shard_bytes as f64, 4.0 * quarter, 0.002);
    assert!(!plan.by_role.contains_key("ema"));
}

/// A reduce-scatter for each micro-batch and one all-gather, each of which sends all but a rank's own share.
#[test]
fn traffic_is_that_of_the_textbook_collectives() {
    let job = "method = 'full'; max_length = 512; micro_batch_tokens = 512; memory = '1TiB'; host_memory = '1TiB'";
    for (count, micro_batches) in [(2, 4), (8, 1)] {
        let plan = plan("llama-3.1-8b", &format!("{job}; batch = 8; gpus = {count}"));
        let exchange = 4.0 * plan.trainable_parameters as f64 * f64::from(count - 1) / f64::from(count);
        let traffic = plan.ranks.unwrap().traffic_bytes as f64;
        assert_close("the traffic", traffic, exchange * f64::from(micro_batches + 1), 0.001);
    }
    assert!(plan("llama-3.1-8b", &format!("{job}; gpus = 1")).ranks.is_none());
}
