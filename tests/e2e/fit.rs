//! Auto-fit keeps its promises: within the budget, close to the fastest, and honest when nothing fits.

use proptest::prelude::*;
use serde_json::Value;
use willfit_train::{PlanReport, Recompute, Settings, Size};

use crate::problem::{self, OFFLOADS, built_in};
use crate::{cases, with};

const LENGTHS: &[&str] = &["max_length = 100", "max_length = 1000", "max_length = 5000"];
const PINS: [&[&str]; 5] = [
    LENGTHS,
    &["", "offload = 'none'", "offload = 'activations'", "pin_offload = 'optimizer'"],
    &["", "", "recompute = 'none'", "recompute = 'layers'"],
    &["", "", "block_tokens = 1000"],
    &["", "", "micro_batch_tokens = 12000"],
];

fn report(config: &Value, settings: &Settings) -> PlanReport {
    problem::solve(config, settings).report
}

fn within(settings: &Settings, device_bytes: u64, host_bytes: u64) -> Settings {
    let mut settings = settings.clone();
    (settings.memory, settings.host_memory) = (Some(Size(device_bytes)), Some(Size(host_bytes)));
    settings
}

pub fn with_flags(settings: &Settings, flags: &str) -> Settings {
    let line = |flag: &str| {
        let (name, value) = flag.trim().split_once(' ').unwrap();
        let quote = if value.parse::<f64>().is_ok() { "" } else { "'" };
        format!("{} = {quote}{value}{quote};", name.replace('-', "_"))
    };
    with(settings, &flags.split("--").skip(1).map(line).collect::<String>())
}

fn check_refusal(config: &Value, settings: &Settings, refused: &PlanReport) {
    let (device_bytes, host_bytes) = (refused.budget_bytes, refused.host_budget_bytes);
    let enough = within(settings, device_bytes + refused.shortfall_bytes, host_bytes + refused.host_shortfall_bytes);
    assert!(report(config, &enough).fits, "the shortfall should be all that it lacks");
    for suggestion in &refused.suggestions {
        let mut changed = with_flags(settings, &suggestion.flags);
        let plan = report(config, &changed);
        assert!(plan.fits, "{suggestion:?}");
        assert_eq!((plan.device_bytes, plan.host_bytes), (suggestion.device_bytes, suggestion.host_bytes));
        assert_eq!(plan.estimated_step_seconds, suggestion.estimated_step_seconds);
        assert_eq!(plan.least_memory.unwrap().device_bytes, suggestion.least_device_bytes);
        if changed.max_length != settings.max_length {
            changed.max_length = changed.max_length.map(|length| length + 1);
            assert!(!report(config, &changed).fits, "{suggestion:?} is not the longest");
        }
    }
    let mut free = settings.clone();
    (free.recompute, free.block_tokens, free.micro_batch_tokens, free.offload) = (None, None, None, Vec::new());
    if report(config, &free).fits {
        assert!(refused.suggestions.iter().any(|suggestion| !suggestion.lossy), "only the pins are in the way");
    }
}

proptest! {
    #![proptest_config(cases(64))]
    #[test]
    fn any_budget_is_kept_or_refused(
        config in problem::any_config(32),
        changes in problem::any_settings(&PINS),
        halvings in [0.0..4.0f64, 0.0..4.0f64],
    ) {
        let settings = problem::settings(&changes);
        let roomy = report(&config, &settings);
        let [device_bytes, host_bytes] = halvings.map(|halvings| (roomy.device_bytes as f64 / halvings.exp2()) as u64);
        let settings = within(&settings, device_bytes, 2 * host_bytes);
        let plan = report(&config, &settings);
        assert_eq!(plan.by_role.values().sum::<u64>(), plan.device_bytes);
        assert_eq!(plan.host_by_role.values().sum::<u64>(), plan.host_bytes);
        assert_eq!(plan.fits, plan.device_bytes <= device_bytes && plan.host_bytes <= 2 * host_bytes);
        let unchanged = (plan.trainable_parameters, plan.longest_row, plan.batch);
        assert_eq!(unchanged, (roomy.trainable_parameters, roomy.longest_row, roomy.batch));
        let least_bytes = plan.least_memory.map(|least| least.device_bytes);
        let fits_in = |device_bytes| problem::can_fit(&config, &within(&settings, device_bytes, 2 * host_bytes));
        match least_bytes {
            Some(least_bytes) => assert!(fits_in(least_bytes) && !fits_in(least_bytes - 1), "{least_bytes}"),
            None => assert!(!fits_in(1 << 40)),
        }
        match plan.fits {
            true => assert!(plan.suggestions.is_empty()),
            false => check_refusal(&config, &settings, &plan),
        }
    }

    #[test]
    fn with_room_to_spare_nothing_is_recomputed_or_offloaded(
        config in problem::any_config(32), changes in problem::any_settings(&[LENGTHS]),
    ) {
        let levers = report(&config, &problem::settings(&changes)).levers;
        assert_eq!((levers.recompute, levers.offload), (Recompute::None, Vec::new()));
    }
}

/// Against every combination of pinned levers on a grid, by the same cost model.
#[test]
fn auto_fit_is_close_to_the_fastest() {
    let mut config = built_in("smollm2-360m");
    config["num_hidden_layers"] = 6.into();
    for job in ["rank = 16", "method = 'full'"] {
        let job = format!("{job}; batch = 4; max_length = 1024");
        let mut grid = Vec::new();
        for rows in [1, 2, 4] {
            for block in [64, 256, 512, 1024, 2048] {
                for recompute in ["0", "2", "4", "6", "nested"] {
                    let sizes = format!("micro_batch_tokens = {}; block_tokens = {block}", rows * 1024);
                    let pinned = |offload| format!("{job}; {sizes}; recompute = '{recompute}'; {offload}");
                    grid.extend(OFFLOADS.iter().map(|offload| report(&config, &problem::settings(&pinned(offload)))));
                }
            }
        }
        grid.sort_by_key(|plan| plan.device_bytes);
        // Each plan that is faster than all smaller ones sets a budget, and a time to match.
        let mut fastest = f64::MAX;
        for rival in grid {
            if rival.estimated_step_seconds < fastest {
                fastest = rival.estimated_step_seconds;
                let auto = report(&config, &within(&problem::settings(&job), rival.device_bytes, 1 << 40));
                let ratio = auto.estimated_step_seconds / fastest;
                assert!(auto.fits && ratio < 1.02, "{job}: {ratio}, {:?} against {:?}", auto.levers, rival.levers);
            }
        }
    }
}
