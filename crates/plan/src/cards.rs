//! Well-known cards, for planning without one at hand.

use std::sync::LazyLock;

use willfit_ops::Limits;

use crate::Rates;

pub struct Card {
    pub name: &'static str,
    /// Its name without the size.
    pub(crate) chip: &'static str,
    /// As it is sold.
    pub(crate) gigabytes: u32,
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

/// From the maker's rounded peaks: TFLOP/s in f32, dense TFLOP/s with 16-bit inputs and f32 sums, and GB/s.
const fn peaks(f32_teraflops: f64, matrix_teraflops: f64, gigabytes_per_second: f64) -> Rates {
    Rates::gpu(f32_teraflops, gigabytes_per_second).with_matrix_units(matrix_teraflops)
}

/// PyTorch reaches a GeForce's matrix peak, but only about three quarters of a server card's or a workstation's.
const fn server(f32_teraflops: f64, matrix_teraflops: f64, gigabytes_per_second: f64) -> Rates {
    peaks(f32_teraflops, 0.75 * matrix_teraflops, gigabytes_per_second)
}

/// A chip, its rates, and its sizes: in GB as they are sold, and in MiB as a program finds them.
type Chip = (&'static str, Rates, &'static [(u32, u64)]);

/// Those without matrix units have a driver that offers no square cooperative matrices.
const DISCRETE: &[Chip] = &[
    ("rtx-3060", peaks(13.0, 26.0, 360.0), &[(12, 12_288)]),
    ("rtx-3070", peaks(20.0, 41.0, 450.0), &[(8, 8192)]),
    ("rtx-3080", peaks(30.0, 60.0, 760.0), &[(10, 10_240)]),
    ("rtx-3080-ti", peaks(34.0, 68.0, 910.0), &[(12, 12_288)]),
    ("rtx-3090", peaks(36.0, 71.0, 940.0), &[(24, 24_576)]),
    ("rtx-3090-ti", peaks(40.0, 80.0, 1010.0), &[(24, 24_564)]),
    ("rtx-4060", peaks(15.0, 30.0, 270.0), &[(8, 8188)]),
    ("rtx-4060-ti", peaks(22.0, 44.0, 290.0), &[(8, 8188), (16, 16_380)]),
    ("rtx-4070", peaks(29.0, 58.0, 500.0), &[(12, 12_282)]),
    ("rtx-4070-super", peaks(35.0, 71.0, 500.0), &[(12, 12_282)]),
    ("rtx-4070-ti", peaks(40.0, 80.0, 500.0), &[(12, 12_282)]),
    ("rtx-4070-ti-super", peaks(44.0, 88.0, 670.0), &[(16, 16_376)]),
    ("rtx-4080", peaks(49.0, 97.0, 720.0), &[(16, 16_376)]),
    ("rtx-4080-super", peaks(52.0, 105.0, 740.0), &[(16, 16_376)]),
    ("rtx-4090", peaks(83.0, 165.0, 1010.0), &[(24, 24_564)]),
    ("rtx-5060-ti", peaks(24.0, 47.0, 450.0), &[(8, 8151), (16, 16_311)]),
    ("rtx-5070", peaks(31.0, 62.0, 670.0), &[(12, 12_227)]),
    ("rtx-5070-ti", peaks(44.0, 88.0, 900.0), &[(16, 16_303)]),
    ("rtx-5080", peaks(56.0, 113.0, 960.0), &[(16, 16_303)]),
    ("rtx-5090", peaks(105.0, 210.0, 1790.0), &[(32, 32_607)]),
    ("rtx-a5000", server(28.0, 111.0, 770.0), &[(24, 24_564)]),
    ("rtx-a6000", server(39.0, 155.0, 770.0), &[(48, 49_140)]),
    ("t4", server(8.0, 65.0, 320.0), &[(16, 15_360)]),
    ("l4", server(30.0, 121.0, 300.0), &[(24, 23_034)]),
    ("a10g", server(31.0, 70.0, 600.0), &[(24, 23_028)]),
    ("l40s", server(92.0, 362.0, 860.0), &[(48, 46_068)]),
    ("a100", server(19.5, 312.0, 1550.0), &[(40, 40_960)]),
    ("a100", server(19.5, 312.0, 2040.0), &[(80, 81_920)]),
    ("h100", server(67.0, 989.0, 3350.0), &[(80, 81_559)]),
    ("h200", server(67.0, 989.0, 4800.0), &[(141, 143_771)]),
    ("rx-6800", Rates::gpu(16.0, 510.0), &[(16, 16_368)]),
    ("rx-7600", peaks(22.0, 43.0, 290.0), &[(8, 8176)]),
    ("rx-7800-xt", peaks(37.0, 75.0, 620.0), &[(16, 16_368)]),
    ("rx-7900-xtx", peaks(61.0, 123.0, 960.0), &[(24, 24_560)]),
    ("rx-9070-xt", peaks(49.0, 195.0, 640.0), &[(16, 16_304)]),
    ("arc-a750", Rates::gpu(17.0, 510.0), &[(8, 8128)]),
    ("arc-a770", Rates::gpu(20.0, 560.0), &[(16, 16_288)]),
    ("arc-b580", Rates::gpu(14.0, 460.0), &[(12, 12_216)]),
];

/// The GPU is taken to get three quarters of a Strix Halo's memory, and seven eighths of a Spark's.
const UNIFIED: &[Chip] = &[
    ("strix-halo", peaks(30.0, 59.0, 260.0), &[(32, 24_576), (64, 49_152), (128, 98_304)]),
    ("dgx-spark", server(31.0, 125.0, 270.0), &[(128, 114_688)]),
];

/// A chip with all its GPU cores: TFLOP/s, GB/s, and the sizes in GB. Metal's 8 × 8 matrices have no higher peak.
const MACS: &[(&str, f64, f64, &[u32])] = &[
    ("m1", 2.6, 68.0, &[8, 16]),
    ("m1-pro", 5.2, 200.0, &[16, 32]),
    ("m1-max", 10.4, 400.0, &[32, 64]),
    ("m1-ultra", 21.0, 800.0, &[64, 128]),
    ("m2", 3.6, 100.0, &[8, 16, 24]),
    ("m2-pro", 6.8, 200.0, &[16, 32]),
    ("m2-max", 13.5, 400.0, &[32, 64, 96]),
    ("m2-ultra", 27.0, 800.0, &[64, 128, 192]),
    ("m3", 4.1, 100.0, &[8, 16, 24]),
    ("m3-pro", 7.4, 150.0, &[18, 36]),
    ("m3-max", 14.0, 400.0, &[36, 48, 64, 96, 128]),
    ("m3-ultra", 28.0, 800.0, &[96, 256, 512]),
    ("m4", 4.6, 120.0, &[16, 24, 32]),
    ("m4-pro", 9.2, 270.0, &[24, 48, 64]),
    ("m4-max", 18.0, 550.0, &[36, 48, 64, 128]),
    ("m5", 5.7, 150.0, &[16, 24, 32]),
    ("m5-pro", 11.4, 310.0, &[24, 48, 64]),
    ("m5-max", 23.0, 610.0, &[36, 48, 64, 128]),
];

/// The working set that Metal recommends since macOS 26. A size that no log was found for gets the next smaller's share.
fn mac_mebibytes(gigabytes: u32) -> u64 {
    let percent = match gigabytes {
        ..16 => 200.0 / 3.0,
        16..32 => 74.0,
        32..64 => 78.0,
        64..128 => 81.0,
        128..256 => 84.0,
        256..512 => 87.0,
        512.. => 90.625,
    };
    (f64::from(gigabytes) * 10.24 * percent) as u64
}

/// A chip that comes in several sizes has the size in its names. The rates feed only the cost model.
pub static CARDS: LazyLock<Vec<Card>> = LazyLock::new(|| {
    let card = |chip, rates, (gigabytes, mebibytes): (u32, u64), unified| Card {
        name: chip,
        chip,
        gigabytes,
        size_bytes: mebibytes << 20,
        rates,
        limits: Limits::NATIVE,
        unified,
    };
    let mut cards = Vec::new();
    for (chips, unified) in [(DISCRETE, false), (UNIFIED, true)] {
        for &(chip, rates, sizes) in chips {
            cards.extend(sizes.iter().map(|&size| card(chip, rates, size, unified)));
        }
    }
    for &(chip, teraflops, gigabytes_per_second, sizes) in MACS {
        let rates = peaks(teraflops, teraflops, gigabytes_per_second);
        cards.extend(sizes.iter().map(|&gigabytes| card(chip, rates, (gigabytes, mac_mebibytes(gigabytes)), true)));
    }
    cards.push(Card { limits: Limits::WEBGPU, ..card("browser", Rates::gpu(3.0, 100.0), (2, 2560), false) });
    for sizes in cards.chunk_by_mut(|a, b| a.chip == b.chip).filter(|sizes| sizes.len() > 1) {
        sizes.iter_mut().for_each(|card| card.name = format!("{}-{}gb", card.chip, card.gigabytes).leak());
    }
    cards
});
