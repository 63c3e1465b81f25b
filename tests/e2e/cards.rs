//! Cards by name, the budgets that drivers' figures lead to, and the estimates.

use serde_json::Value;
use willfit_train::internal::{Hardware, Problem, Totals, unused_host_bytes};
use willfit_train::{PlanReport, Settings, cards};

use crate::problem::built_in;
use crate::{assert_close, with};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn plan_on(config: &Value, changes: &str, describe: impl FnOnce(&mut Hardware)) -> PlanReport {
    let settings = with(&Settings::default(), changes);
    let mut hardware = Hardware::imagined(&settings).unwrap();
    describe(&mut hardware);
    let model = willfit_models::Model::from_config(config).unwrap();
    Problem::of_sizes(model, &settings, hardware).unwrap().solve(&settings).unwrap().report
}

fn plan(model: &str, changes: &str) -> PlanReport {
    plan_on(&built_in(model), changes, |hardware| hardware.host_free_bytes = Some(66 * GIB))
}

fn named(name: &str) -> Option<String> {
    let mut settings = Settings::default();
    settings.gpu = Some(name.to_owned());
    Hardware::imagined(&settings).ok().map(|hardware| hardware.name)
}

#[test]
fn a_card_is_found_by_what_people_and_drivers_call_it() {
    for card in cards() {
        assert_eq!(named(card.name).as_deref(), Some(card.name));
    }
    let names = [
        ("5060ti 16G", "rtx-5060-ti-16gb"),
        ("RTX 5060 Ti", "rtx-5060-ti-8gb"),
        ("GeForce RTX5070Ti", "rtx-5070-ti"),
        ("RTX 3060 12GB", "rtx-3060"),
        ("4070 Ti Super", "rtx-4070-ti-super"),
        ("a100", "a100-40gb"),
        ("NVIDIA A100-SXM4-80GB", "a100-80gb"),
        ("A100 SXM 40 GB", "a100-40gb"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("Tesla T4", "t4"),
        ("A10G", "a10g"),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", "rx-7900-xtx"),
        ("Intel(R) Arc(TM) B580 Graphics", "arc-b580"),
        ("MacBook Pro M4 Pro 48 GB", "m4-pro-48gb"),
        ("MacBook Pro M4", "m4-16gb"),
        ("m3 air 16gb", "m3-16gb"),
        ("MacBook Air M2 24GB", "m2-24gb"),
        ("64GB M5 Max", "m5-max-64gb"),
        ("Mac Studio with M3 Ultra, 512GB", "m3-ultra-512gb"),
        ("Ryzen AI Max+ 395 128GB", "strix-halo-128gb"),
        ("AMD Radeon(TM) 8060S Graphics", "strix-halo-32gb"),
        ("NVIDIA GB10", "dgx-spark"),
        ("DGX Spark", "dgx-spark"),
    ];
    for (name, card) in names {
        assert_eq!(named(name).as_deref(), Some(card), "{name}");
    }
    // Each has other memory than the card that it resembles.
    for name in ["RTX 4090 Laptop GPU", "3060 8GB", "3060 Ti", "M4 Pro 16GB", "A10", "L40", "rtx", ""] {
        assert_eq!(named(name), None, "{name}");
    }
}

#[test]
fn estimates_follow_each_cards_matrix_rate() {
    for job in ["quantize = 'nf4'", "max_length = 512"] {
        let cards = ["h100", "a100-80gb", "rtx-3090", "rtx-4060-ti-16gb"];
        let seconds = cards.map(|card| plan("llama-3.1-8b", &format!("{job}; gpu = '{card}'")).estimated_step_seconds);
        assert!(seconds.is_sorted_by(|faster, slower| 1.3 * faster < *slower), "{job}: {seconds:?}");
    }
    let [mixed, f32] =
        ["mixed", "f32"].map(|precision| plan("llama-3.1-8b", &format!("gpu = 'rtx-4090'; precision = '{precision}'")));
    assert_eq!([mixed.estimate_assumes.matrix_units, f32.estimate_assumes.matrix_units], [true, false]);
    assert!(mixed.estimated_tokens_per_second > 2.0 * f32.estimated_tokens_per_second);
    // torchtune publishes 3,083 tokens a second for LoRA on this model and card.
    assert!((0.4..1.0).contains(&(mixed.estimated_tokens_per_second / 3083.0)), "{mixed:#?}");
    assert_close("a step's tokens", mixed.estimated_tokens_per_second * mixed.estimated_step_seconds, 8192.0, 1e-9);
    let unnamed = ["auto", "mixed"].map(|it| plan("llama-3.2-1b", &format!("memory = '24GiB'; precision = '{it}'")));
    assert_eq!(unnamed.map(|plan| plan.estimate_assumes.matrix_units), [false, true]);
    let without_units = plan("llama-3.2-1b", "gpu = 'arc-b580'; precision = 'mixed'").estimate_assumes;
    assert!(!without_units.matrix_units && without_units.product_flops_per_second < 14e12);
}

#[test]
fn a_measured_rate_changes_the_estimate_and_no_lever() {
    let plan = |measured| {
        let tuned = |hardware: &mut Hardware| hardware.rates.measured_flops_per_second = [None, measured];
        plan_on(&built_in("llama-3.2-1b"), "gpu = 'rtx-4060'; host_memory = '8GiB'", tuned)
    };
    let (assumed, measured) = (plan(None), plan(Some(1e12)));
    assert!(measured.estimate_assumes.products_measured && !assumed.estimate_assumes.products_measured);
    assert_eq!((measured.estimate_assumes.product_flops_per_second, measured.levers), (1e12, assumed.levers));
    assert!(measured.estimated_step_seconds > 5.0 * assumed.estimated_step_seconds);
}

#[test]
fn the_host_is_taken_only_for_a_clear_gain_and_never_nearly_all_of_it() {
    // The frozen weights are 15 GiB, and 40 GiB in NF4.
    let small = plan("llama-3.1-8b", "gpu = 'rtx-3060'");
    assert!(small.fits && small.host_bytes < 18 * GIB, "{small:#?}");
    let large = plan("llama-3.1-70b", "gpu = 'rtx-4060'; quantize = 'nf4'");
    assert!(large.fits && large.host_bytes < 48 * GIB, "{large:#?}");
    for host in [6, 12, 20, 28] {
        let plan = plan("qwen3-8b", &format!("gpu = 'rtx-4060'; quantize = 'nf4'; host_memory = '{host}GiB'"));
        assert!(plan.fits && plan.host_bytes < host * GIB * 4 / 5, "{host}: {plan:#?}");
    }
    // A run that needs nearly all of it is still allowed.
    assert!(plan("llama-3.1-8b", "gpu = 'rtx-3060'; host_memory = '16GiB'").fits);
}

/// The budget for a device whose driver gives these figures, in MiB: its total and what is free, and the host's.
fn budget_mebibytes(unified: bool, on_windows: bool, device: [u64; 2], host: [u64; 2]) -> u64 {
    let [[device_bytes, free_bytes], [host_bytes, host_free_bytes]] =
        [device, host].map(|figures| figures.map(|mebibytes| Some(mebibytes * MIB)));
    let describe = |hardware: &mut Hardware| {
        (hardware.unified, hardware.free_bytes, hardware.host_free_bytes) = (unified, free_bytes, host_free_bytes);
        hardware.totals = Totals { device_bytes, host_bytes, on_windows };
    };
    let mut config = built_in("smollm2-135m");
    (config["num_hidden_layers"], config["vocab_size"]) = (1.into(), 64.into());
    plan_on(&config, "max_length = 16", describe).budget_bytes / MIB
}

/// The figures are an RTX 4060's in llama.cpp's logs.
#[test]
fn what_windows_keeps_back_counts_towards_the_reserve() {
    let budget = |on_windows, free| budget_mebibytes(false, on_windows, [7956, free], [32_000, 20_000]);
    assert_eq!(budget(true, 7188), 7188 - 128);
    assert_eq!(budget(true, 7956), 7956 - 512 - 160, "with nothing kept back, the whole reserve is taken");
    assert_eq!(budget(false, 7188), 7188 - 512 - 144, "elsewhere, what is missing belongs to other programs");
}

#[test]
fn an_integrated_gpu_gets_its_carve_out_and_no_more_of_the_host_than_is_free() {
    let budget = |device, host| budget_mebibytes(true, false, device, host);
    // Strix Halo with 96 of its 128 GiB carved out, and then with one heap over all of the host's memory.
    assert!((88_000..98_304).contains(&budget([98_304, 97_000], [32_000, 28_000])));
    assert!((38_000..40_000).contains(&budget([127_488, 127_000], [128_000, 40_000])));
    assert_eq!(budget([256, 256], [16_000, 12_000]), 128);
}

#[test]
fn a_mac_has_the_working_set_that_metal_reports_and_leaves_other_programs_their_pages() {
    // From llama.cpp's logs, in MiB.
    let reported = [("m1-8gb", 5461), ("m4-16gb", 12_124), ("m3-pro-18gb", 13_639), ("m4-pro-24gb", 18_186)];
    let larger =
        [("m3-max-36gb", 28_753), ("m4-pro-48gb", 38_338), ("m1-max-64gb", 53_084), ("m3-ultra-256gb", 228_065)];
    for (name, mebibytes) in reported.into_iter().chain(larger) {
        let size_bytes =
            Hardware::imagined(&with(&Settings::default(), &format!("gpu = '{name}'"))).unwrap().free_bytes;
        assert!((size_bytes.unwrap() / MIB).abs_diff(mebibytes) <= 1, "{name}: {size_bytes:?}");
    }
    // 2 GiB are wired and 7 are other programs', which macOS counts both as used and as available.
    assert_eq!(unused_host_bytes(16 * GIB, 14 * GIB, 9 * GIB), 7 * GIB);
    assert_eq!(unused_host_bytes(16 * GIB, 10 * GIB, 6 * GIB), 10 * GIB, "Linux and Windows count each page once");
}
