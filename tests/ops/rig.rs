//! Draws cases, lays their operands out in memory, runs them and judges the results.
//!
//! Operands go at random into shared buffers, at offsets, often as a range of columns of a wider tensor. Every op runs
//! twice: with NaN in all bytes that are no operand's elements, and with a finite number there. Both runs must give
//! the same bits, and must change no byte outside the outputs' elements.

use std::cell::Cell;
use std::ops::{Range, RangeInclusive};
use std::ptr;

use willfit_ops::{ALIGN_BYTES, DType, Matrix, Op, Random, Region, SCRATCH_OPERANDS, Scalars};

use crate::device::{BUFFERS, Image, Named};
use crate::tensor::{Tensor, dot, table};

pub const WEIGHT_TYPES: [DType; 5] = [DType::F32, DType::Bf16, DType::F16, DType::Int8, DType::Nf4];

/// As an expected value: the element must be left exactly as it was.
pub const KEPT: f64 = f64::NAN;

/// Repeated, the first byte is NaN in every float type. The second shows stray sums, which a NaN would absorb.
const FILLERS: [u8; 2] = [0xff, 0x3f];

/// Tolerances are some hundred times f32's rounding; this makes them a few times f16's.
pub const F16_SLACK: f64 = 200.0;

/// What one output should hold: each value within `tolerance * (magnitude + |value|) + rounding`.
pub struct Expected<'a> {
    pub output: &'a Tensor,
    pub values: Vec<f64>,
    pub tolerance: f64,
    /// The size of the terms that make up a value, which bounds its error when they cancel.
    pub magnitude: f64,
    /// Half a unit, for integer codes.
    pub rounding: f64,
    /// Turns the output into what `values` describes.
    pub read: fn(&Tensor) -> Vec<f64>,
}

pub fn expect(output: &Tensor, values: Vec<f64>, tolerance: f64) -> Expected<'_> {
    Expected { output, values, tolerance, magnitude: 1.0, rounding: 0.0, read: |output| output.values.clone() }
}

pub struct Rig {
    devices: Vec<Named>,
    random: Random,
    draws: Cell<u64>,
    pub scalars: Cell<Scalars>,
    /// Multiplies every tolerance, for a device that rounds the inputs of products.
    pub slack: f64,
    /// Whether operands have the types of mixed precision.
    pub narrow: bool,
    /// Whether the device rounds both sides of a product to bf16.
    pub bf16_products: bool,
    /// The head sizes to try. Each costs three pipelines.
    pub head_dims: &'static [u32],
    /// Keeps to the attention with a cap, or to that without, where each has pipelines of its own.
    pub capped: Option<bool>,
}

impl Rig {
    pub fn new(test: &str, devices: Vec<Named>) -> Self {
        let random = Random::new(devices.len() as u64).named(test);
        Self {
            devices,
            random,
            draws: Cell::new(0),
            scalars: Cell::default(),
            slack: 1.0,
            narrow: false,
            bf16_products: false,
            head_dims: &[4, 16, 64, 72, 128, 256, 300],
            capped: None,
        }
    }

    /// For a device with other than the portable kernels.
    pub fn variant(self, mixed: bool) -> Self {
        Self { slack: if mixed { F16_SLACK } else { 1.0 }, head_dims: &[16, 72], ..self }
    }

    pub fn each_device(&self) -> impl Iterator<Item = Self> {
        self.devices.iter().map(|&device| Self::new(&self.draw().to_string(), vec![device]))
    }

    pub fn narrow(self) -> Self {
        Self { narrow: true, head_dims: &[16], ..self }
    }

    /// `tensor` as this type, if operands are narrow.
    pub fn stored(&self, dtype: DType, tensor: Tensor) -> Tensor {
        if self.narrow { tensor.stored_as(dtype) } else { tensor }
    }

    /// Where an op that works in place in f32 puts its result in mixed precision.
    pub fn output_for(&self, x: &Tensor) -> Option<Tensor> {
        self.narrow.then(|| Tensor::nan(x.rows, x.cols).stored_as(DType::Half))
    }

    fn draw(&self) -> u64 {
        self.draws.replace(self.draws.get() + 1)
    }

    pub fn int(&self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.random.below(self.draw(), (range.end() - range.start() + 1) as u64) as usize
    }

    /// Uniform over `[-1, 1)`.
    pub fn signed(&self) -> f64 {
        self.random.signed(self.draw()).into()
    }

    pub fn uniform(&self, rows: usize, cols: usize, bound: f64) -> Tensor {
        Tensor::new(cols, &table(rows, cols, |_, _| bound * self.signed()))
    }

    /// An output: random when the op adds to it, else NaN.
    pub fn output(&self, rows: usize, cols: usize, accumulate: bool) -> Tensor {
        if accumulate { self.uniform(rows, cols, 1.0) } else { Tensor::nan(rows, cols) }
    }

    /// Neighbouring quantisation blocks get clearly different scales.
    pub fn weight(&self, dtype: DType, rows: usize, cols: usize) -> Tensor {
        Tensor::encode(dtype, cols, &table(rows, cols, |i, j| self.signed() / (1 + (i + j / 64) % 3) as f64))
    }

    /// Rows and columns: the edge cases, then random ones.
    pub fn shapes(&self) -> Vec<(usize, usize)> {
        let edges = [(1, 1), (1, 259), (3, 4), (64, 64), (301, 7), (5, 4099)];
        edges.into_iter().chain((0..6).map(|_| (self.int(1..=70), self.int(1..=600)))).collect()
    }

    /// Also more rows than one dimension of a dispatch has workgroups.
    pub fn shapes_with_tall(&self) -> Vec<(usize, usize)> {
        [self.shapes(), Vec::from_iter((!self.narrow).then_some((66_000, 3)))].concat()
    }

    /// Cuts `0..len` into at most `pieces` ranges, in order.
    pub fn cut(&self, len: usize, pieces: usize) -> Vec<Range<usize>> {
        let mut ends: Vec<usize> = (1..pieces).map(|_| self.int(0..=len)).chain([0, len]).collect();
        ends.sort_unstable();
        ends.dedup();
        ends.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    /// Runs `op` and returns its outputs.
    pub fn run<const N: usize>(&self, op: Op<&Tensor>, outputs: [&Tensor; N]) -> [Tensor; N] {
        let [device] = self.devices[..] else { panic!("only `check` compares devices") };
        let placed = self.place(&op);
        let after = placed.run(device, &self.scalars.get(), &outputs);
        std::array::from_fn(|index| after[index].clone())
    }

    /// Runs `op` on each device, and compares the outputs with `expected` and with each other.
    pub fn check(&self, op: Op<&Tensor>, expected: &[Expected]) {
        self.check_leaving(op, expected, &[]);
    }

    /// The same, for an op that may leave anything in the `spent` operands.
    pub fn check_leaving(&self, op: Op<&Tensor>, expected: &[Expected], spent: &[&Tensor]) {
        let (placed, scalars) = (self.place(&op), self.scalars.get());
        let outputs: Vec<_> = expected.iter().map(|expected| expected.output).chain(spent.iter().copied()).collect();
        let results: Vec<_> = self.devices.iter().map(|&device| placed.run(device, &scalars, &outputs)).collect();
        for (index, expected) in expected.iter().enumerate() {
            let before = (expected.read)(expected.output);
            let got: Vec<_> = results.iter().map(|result| (expected.read)(&result[index])).collect();
            for ((device, _), values) in self.devices.iter().zip(&got) {
                assert_eq!(values.len(), expected.values.len());
                for (at, (&value, &want)) in values.iter().zip(&expected.values).enumerate() {
                    let tolerance = expected.tolerance * self.slack;
                    let rounding = expected.rounding + storing_error(expected.output.dtype) * want.abs();
                    let bound = tolerance * (expected.magnitude + want.abs()) + rounding;
                    let (want, right) = match want.is_nan() {
                        true => (before[at], value.to_bits() == before[at].to_bits()),
                        false => (want, (value - want).abs() <= bound),
                    };
                    let first = got[0][at];
                    let agrees = value.to_bits() == first.to_bits() || (value - first).abs() <= bound + rounding;
                    assert!(
                        right && agrees,
                        "{device}: operand {}, value {at} (row {}, column {}) is {value}, but should be {want} within \
                         {bound:.1e}; {} gave {first}\n{:?}\n{scalars:?}",
                        placed.index_of(expected.output),
                        at / expected.output.cols,
                        at % expected.output.cols,
                        self.devices[0].0,
                        placed.op,
                    );
                }
            }
        }
    }

    /// Checks `gradient` against central differences of `loss` around `x`, along random directions.
    pub fn check_gradient(&self, name: &str, x: &Tensor, gradient: &Tensor, loss: impl Fn(&Tensor) -> f64) {
        const STEP: f64 = 1.0 / 128.0;
        const TOLERANCE: f64 = 2e-3;
        let norm = dot(&gradient.values, &gradient.values).sqrt();
        assert!(norm > 1e-2, "{name}: a gradient of norm {norm} shows nothing");
        for _ in 0..3 {
            let direction = self.uniform(x.rows, x.cols, 1.0);
            let loss_at = |step: f64| loss(&x.with(&x.each(|i, j| x.at(i, j) + step * direction.at(i, j))));
            let measured = (loss_at(STEP) - loss_at(-STEP)) / (2.0 * STEP);
            let claimed = dot(&gradient.values, &direction.values);
            assert!(
                (measured - claimed).abs() <= TOLERANCE * norm,
                "{name} [{}, {}]: the slope is {measured}, but the gradient (of norm {norm}) gives {claimed}",
                x.rows,
                x.cols,
            );
        }
    }

    fn place<'a>(&self, op: &Op<&'a Tensor>) -> Placed<'a> {
        let mut ends_bytes = [ALIGN_BYTES; BUFFERS];
        let placed = op.map(|tensor| {
            let buffer = self.int(0..=BUFFERS - 1);
            let whole_rows =
                tensor.dtype.is_quantised() || matches!(tensor.dtype, DType::U32 | DType::Half) || self.int(0..=1) == 0;
            let [left_bytes, right_bytes] = [(); 2].map(|()| if whole_rows { 0 } else { 16 * self.int(0..=3) });
            let stride_bytes = left_bytes + tensor.row_bytes() + right_bytes;
            let (above, below) = (self.int(0..=3), self.int(0..=3));
            let size_bytes = (((above + tensor.rows + below) * stride_bytes) as u64).next_multiple_of(ALIGN_BYTES);
            let binding = Region { buffer: buffer as u32, offset_bytes: ends_bytes[buffer], size_bytes };
            ends_bytes[buffer] += size_bytes;
            Matrix {
                binding,
                offset_bytes: (above * stride_bytes + left_bytes) as u64,
                stride_bytes: stride_bytes as u64,
                rows: tensor.rows as u32,
                cols: tensor.cols as u32,
                dtype: tensor.dtype,
                first_token: tensor.first_token as u32,
            }
        });
        let sizes_bytes = ends_bytes.map(|end| (end + ALIGN_BYTES) as usize);
        Placed { op: placed, tensors: op.operands().into_iter().copied().collect(), sizes_bytes }
    }
}

/// Half a unit in the last place, as a share of the value.
fn storing_error(dtype: DType) -> f64 {
    match dtype {
        DType::Bf16 => 2f64.powi(-8),
        DType::Half => 2f64.powi(-11),
        _ => 0.0,
    }
}

/// An op whose operands have been given places.
struct Placed<'a> {
    op: Op<Matrix>,
    tensors: Vec<&'a Tensor>,
    sizes_bytes: [usize; BUFFERS],
}

impl Placed<'_> {
    fn index_of(&self, tensor: &Tensor) -> usize {
        self.tensors.iter().position(|&operand| ptr::eq(operand, tensor)).expect("an output must be an operand")
    }

    /// Each run of a tensor's bytes: where it starts in them, and its buffer and place there. Only `Fill` owns the
    /// padding.
    fn runs(&self, tensor: &Tensor) -> Vec<(usize, usize, Range<usize>)> {
        let matrix = self.op.operands()[self.index_of(tensor)];
        let row_bytes = tensor.row_bytes();
        let mut in_row = vec![(0, if matches!(self.op, Op::Fill { .. }) { row_bytes } else { tensor.used_bytes() })];
        in_row.extend((tensor.dtype == DType::Half).then(|| (row_bytes - DType::EXPONENT_BYTES as usize, 4)));
        let of_row = |row: usize| {
            let start = matrix.region().offset_bytes as usize + row * matrix.stride_bytes as usize;
            let buffer = matrix.binding.buffer as usize;
            in_row.iter().map(move |&(at, len)| (row * row_bytes + at, buffer, start + at..start + at + len))
        };
        (0..tensor.rows).flat_map(of_row).collect()
    }

    fn store(&self, place: &Tensor, bytes: &[u8], image: &mut Image) {
        for (first, buffer, range) in self.runs(place) {
            image[buffer][range.clone()].copy_from_slice(&bytes[first..][..range.len()]);
        }
    }

    fn load(&self, place: &Tensor, image: &Image) -> Vec<u8> {
        let mut bytes = vec![0; place.bytes.len()];
        for (first, buffer, range) in self.runs(place) {
            bytes[first..][..range.len()].copy_from_slice(&image[buffer][range]);
        }
        bytes
    }

    fn run(&self, (name, device): Named, scalars: &Scalars, outputs: &[&Tensor]) -> Vec<Tensor> {
        let op = &self.op;
        let [first, second] = FILLERS.map(|filler| {
            let mut image = self.sizes_bytes.map(|size_bytes| vec![filler; size_bytes]);
            self.tensors.iter().for_each(|tensor| self.store(tensor, &tensor.bytes, &mut image));
            let after = device.apply(op, scalars, &image).unwrap_or_else(|error| panic!("{name}: {error}\n{op:?}"));
            let named = self.tensors.iter().zip(op.operand_names());
            for (scratch, _) in named.filter(|(_, name)| SCRATCH_OPERANDS.contains(name)) {
                self.store(scratch, &self.load(scratch, &after), &mut image);
            }
            let results: Vec<_> = outputs.iter().map(|output| self.load(output, &after)).collect();

            outputs.iter().zip(&results).for_each(|(output, bytes)| self.store(output, bytes, &mut image));
            for (buffer, (want, got)) in image.iter().zip(&after).enumerate() {
                assert_eq!(want.len(), got.len(), "{name}: bytes read back");
                if want != got {
                    let at = want.iter().zip(got).take_while(|(want, got)| want == got).count();
                    panic!("{name}: byte {at} of buffer {buffer} is no output, yet it changed\n{op:?}");
                }
            }
            results
        });
        assert!(
            first == second,
            "{name}: two runs differ; the op is not repeatable, or reads outside its operands\n{op:?}"
        );
        let tensor = |(like, bytes): (&&Tensor, _)| Tensor {
            first_token: like.first_token,
            ..Tensor::from_bytes(like.dtype, like.cols, bytes)
        };
        outputs.iter().zip(first).map(tensor).collect()
    }
}
