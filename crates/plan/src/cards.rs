//! Well-known cards, for planning without one at hand.

use willfit_graph::Limits;

use crate::Rates;

pub struct Card {
    pub name: &'static str,
    /// What a program can have when nothing else uses the card.
    pub size_bytes: u64,
    pub rates: Rates,
    pub limits: Limits,
    /// It shares its memory with the host.
    pub unified: bool,
}

/// What is left after the reserve for the driver, compiled kernels and the display: 512 MiB and 2%.
pub fn usable_bytes(free_bytes: u64) -> u64 {
    free_bytes.saturating_sub((512 << 20) + free_bytes / 50)
}

const fn card(name: &'static str, mebibytes: u64, teraflops: f64, gigabytes_per_second: f64) -> Card {
    let rates = Rates { has_matrix_units: true, ..Rates::gpu(teraflops, gigabytes_per_second) };
    Card { name, size_bytes: mebibytes << 20, rates, limits: Limits::NATIVE, unified: false }
}

/// For a card whose driver offers no square cooperative matrices.
const fn f32_only(card: Card) -> Card {
    Card { rates: Rates { has_matrix_units: false, ..card.rates }, ..card }
}

/// Metal lets a program keep about two thirds of a small machine's memory, and three quarters of a large one's.
const fn apple(name: &'static str, gibibytes: u64, teraflops: f64, gigabytes_per_second: f64) -> Card {
    let mebibytes = if gibibytes <= 32 { gibibytes * 1024 * 2 / 3 } else { gibibytes * 1024 * 3 / 4 };
    Card { unified: true, ..card(name, mebibytes, teraflops, gigabytes_per_second) }
}

/// The rates are the makers' rounded peaks. They feed only the cost model.
pub const CARDS: &[Card] = &[
    card("rtx-3060", 12_288, 13.0, 360.0),
    card("rtx-3070", 8192, 20.0, 450.0),
    card("rtx-3080", 10_240, 30.0, 760.0),
    card("rtx-3090", 24_576, 36.0, 940.0),
    card("rtx-4060", 8188, 15.0, 270.0),
    card("rtx-4060-ti-16gb", 16_380, 22.0, 290.0),
    card("rtx-4070", 12_282, 29.0, 500.0),
    card("rtx-4080", 16_376, 49.0, 720.0),
    card("rtx-4090", 24_564, 83.0, 1010.0),
    card("rtx-5070", 12_227, 31.0, 670.0),
    card("rtx-5080", 16_303, 56.0, 960.0),
    card("rtx-5090", 32_607, 105.0, 1790.0),
    card("rtx-a5000", 24_564, 28.0, 770.0),
    card("rtx-a6000", 49_140, 39.0, 770.0),
    card("t4", 15_360, 8.0, 320.0),
    card("l4", 23_034, 30.0, 300.0),
    card("a10g", 23_028, 31.0, 600.0),
    card("l40s", 46_068, 92.0, 860.0),
    card("a100-40gb", 40_960, 19.5, 1550.0),
    card("a100-80gb", 81_920, 19.5, 2040.0),
    card("h100", 81_559, 67.0, 3350.0),
    card("h200", 143_771, 67.0, 4800.0),
    f32_only(card("rx-6800", 16_368, 16.0, 510.0)),
    card("rx-7600", 8176, 22.0, 290.0),
    card("rx-7800-xt", 16_368, 37.0, 620.0),
    card("rx-7900-xtx", 24_560, 61.0, 960.0),
    card("rx-9070-xt", 16_304, 49.0, 640.0),
    f32_only(card("arc-a750", 8128, 17.0, 510.0)),
    f32_only(card("arc-a770", 16_288, 20.0, 560.0)),
    f32_only(card("arc-b580", 12_216, 14.0, 460.0)),
    apple("m1-8gb", 8, 2.6, 68.0),
    apple("m2-16gb", 16, 3.6, 100.0),
    apple("m4-16gb", 16, 4.3, 120.0),
    apple("m4-pro-24gb", 24, 7.0, 270.0),
    apple("m3-max-64gb", 64, 14.0, 400.0),
    apple("m4-max-128gb", 128, 18.0, 550.0),
    apple("m2-ultra-192gb", 192, 27.0, 800.0),
    Card { limits: Limits::WEBGPU, ..f32_only(card("browser", 2560, 3.0, 100.0)) },
];
