//! How fast a device is taken to be. No share here has been measured with willfit's kernels on a hardware GPU.

/// Of the maker's f32 peak.
const F32_SHARE: f64 = 0.3;
/// Of the maker's dense peak for 16-bit inputs and f32 sums. llama.cpp's cooperative matrices reach 0.63 on an RTX 3090.
const MATRIX_SHARE: f64 = 0.5;
/// Of the memory's bandwidth.
const MEMORY_SHARE: f64 = 0.6;

/// What a device sustains.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rates {
    /// In f32 products.
    pub flops_per_second: f64,
    /// In products of 16-bit matrices, if it `has_matrix_units`.
    pub matrix_flops_per_second: f64,
    pub bytes_per_second: f64,
    /// Between device and host, the host's own copy included.
    pub bus_bytes_per_second: f64,
    pub seconds_per_op: f64,
    /// A product with fewer outputs leaves part of the device idle.
    pub saturating_outputs: f64,
    /// A longer dispatch gains nothing, and on a GPU would risk the driver's watchdog.
    pub largest_block_tokens: u32,
    /// Whether it has hardware for products of 16-bit matrices.
    pub has_matrix_units: bool,
    /// What the tuner measured of a large product, in f32 and in mixed precision. The choice of levers ignores it, so
    /// that a plan does not depend on a timing.
    pub measured_flops_per_second: [Option<f64>; 2],
}

impl Rates {
    /// From a card's advertised f32 and memory peaks. If it turns out to have matrix units, their peak is taken to be
    /// twice that of f32, as on most consumer cards.
    pub const fn gpu(peak_teraflops: f64, peak_gigabytes_per_second: f64) -> Self {
        Self {
            flops_per_second: F32_SHARE * 1e12 * peak_teraflops,
            matrix_flops_per_second: MATRIX_SHARE * 2e12 * peak_teraflops,
            bytes_per_second: MEMORY_SHARE * 1e9 * peak_gigabytes_per_second,
            bus_bytes_per_second: 8e9,
            seconds_per_op: 1e-5,
            saturating_outputs: 8192.0 * peak_teraflops,
            largest_block_tokens: 2048,
            has_matrix_units: false,
            measured_flops_per_second: [None; 2],
        }
    }

    pub(crate) const fn with_matrix_units(self, peak_teraflops: f64) -> Self {
        Self { has_matrix_units: true, matrix_flops_per_second: MATRIX_SHARE * 1e12 * peak_teraflops, ..self }
    }

    /// Its bf16 products, if it has them, count as matrix units.
    pub const fn cpu(threads: u32, has_bf16_products: bool) -> Self {
        // WebAssembly's vectors hold four numbers, and it has no fused multiply-add.
        let per_thread = if cfg!(target_arch = "wasm32") { 15e9 } else { 50e9 };
        let in_f32 = Self::on_cores(per_thread * threads as f64);
        Self { has_matrix_units: has_bf16_products, matrix_flops_per_second: 90e9 * threads as f64, ..in_f32 }
    }

    /// A Vulkan driver that runs on the CPU.
    pub const fn software(threads: u32) -> Self {
        Self::on_cores(6e9 * threads as f64)
    }

    const fn on_cores(flops_per_second: f64) -> Self {
        Self {
            flops_per_second,
            matrix_flops_per_second: flops_per_second,
            bytes_per_second: 15e9,
            bus_bytes_per_second: 8e9,
            seconds_per_op: 2e-5,
            saturating_outputs: 1.0,
            largest_block_tokens: 1024,
            has_matrix_units: false,
            measured_flops_per_second: [None; 2],
        }
    }

    /// The FLOP/s of products in f32, or in mixed precision.
    pub fn products(&self, mixed: bool) -> f64 {
        if mixed && self.has_matrix_units { self.matrix_flops_per_second } else { self.flops_per_second }
    }

    /// With products at the tuner's rate for this precision, if there is one.
    pub fn as_measured(self, mixed: bool) -> Option<Self> {
        let measured = self.measured_flops_per_second[usize::from(mixed)]?;
        Some(Self { flops_per_second: measured, matrix_flops_per_second: measured, ..self })
    }
}
