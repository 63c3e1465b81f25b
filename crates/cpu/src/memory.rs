//! The plan's buffers, and how an op borrows its operands from them.

use std::iter::zip;
use std::ops::Range;

use willfit_ops::{DeviceError, Matrix, Op, Region};

use crate::view::{View, ViewMut, pieces};
use crate::weights::Weights;

const CACHE_LINE_BYTES: usize = 64;

/// Zeroed bytes that start on a cache line.
pub struct Buffer {
    allocation: Box<[u8]>,
    start: usize,
    size_bytes: usize,
}

impl Buffer {
    /// Aligns by hand, because the allocator would write every page of an aligned, zeroed block at once.
    pub fn new(size_bytes: u64) -> Option<Self> {
        let size_bytes = usize::try_from(size_bytes).ok()?;
        let allocation: Box<[u8]> = bytemuck::try_zeroed_slice_box(size_bytes.checked_add(CACHE_LINE_BYTES)?).ok()?;
        let start = allocation.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES;
        Some(Self { allocation, start, size_bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.allocation[self.start..][..self.size_bytes]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.allocation[self.start..][..self.size_bytes]
    }
}

/// A matrix along with the bytes of its [`Matrix::region`].
pub struct Operand<'a> {
    pub matrix: Matrix,
    pub bytes: &'a mut [u8],
}

impl<'a> Operand<'a> {
    pub fn view(self) -> View<'a> {
        let Matrix { rows, cols, stride_bytes, .. } = self.matrix;
        View::new(bytemuck::cast_slice(self.bytes), rows as usize, cols as usize, stride_bytes as usize / 4)
    }

    pub fn view_mut(self) -> ViewMut<'a> {
        let Matrix { rows, cols, stride_bytes, .. } = self.matrix;
        ViewMut::new(bytemuck::cast_slice_mut(self.bytes), rows as usize, cols as usize, stride_bytes as usize / 4)
    }

    /// Whole rows as 4-byte words, with their padding and, if they are quantised, their scales.
    pub fn words_mut(mut self) -> ViewMut<'a> {
        self.matrix.cols = (self.matrix.row_bytes() / 4) as u32;
        self.view_mut()
    }

    pub fn weights(self) -> Weights<'a> {
        Weights::new(self.bytes, &self.matrix)
    }

    /// As [`Self::weights`], for a while.
    pub fn rows(&self) -> Weights<'_> {
        Weights::new(self.bytes, &self.matrix)
    }

    /// Cuts it into runs of at most `rows`.
    pub fn runs(&mut self, rows: usize) -> impl Iterator<Item = Operand<'_>> {
        let matrix = self.matrix;
        let runs =
            zip(pieces(0..matrix.rows as usize, rows), self.bytes.chunks_mut(rows * matrix.stride_bytes as usize));
        runs.map(move |(run, bytes)| Operand { matrix: Matrix { rows: run.len() as u32, ..matrix }, bytes })
    }

    pub fn part(&mut self, rows: &Range<usize>) -> Operand<'_> {
        let bytes = &mut self.bytes[rows.start * self.matrix.stride_bytes as usize..];
        Operand { matrix: Matrix { rows: rows.len() as u32, ..self.matrix }, bytes }
    }
}

/// Gives each operand its own slice, by cutting them off the buffers in the order of their addresses.
pub fn bind<'a>(buffers: &'a mut [Buffer], op: &Op<Matrix>) -> Result<Op<Operand<'a>>, DeviceError> {
    let mut regions: Vec<(usize, Region)> = op.operands().into_iter().map(Matrix::region).enumerate().collect();
    regions.sort_by_key(|(_, region)| (region.buffer, region.offset_bytes));

    let mut rests: Vec<(u64, &mut [u8])> = buffers.iter_mut().map(|buffer| (0, buffer.bytes_mut())).collect();
    let mut slices: Vec<&mut [u8]> = regions.iter().map(|_| Default::default()).collect();
    for (index, region) in regions {
        let cut = rests.get_mut(region.buffer as usize).and_then(|(rest_offset_bytes, rest)| {
            rest.split_off_mut(..region.offset_bytes.checked_sub(*rest_offset_bytes)? as usize)?;
            *rest_offset_bytes = region.offset_bytes + region.size_bytes;
            rest.split_off_mut(..region.size_bytes as usize)
        });
        slices[index] = cut.ok_or_else(|| {
            DeviceError::Failed(format!("{}: {region:?} overlaps another operand or leaves its buffer", op.name()))
        })?;
    }
    let mut slices = slices.into_iter();
    Ok(op.map(|&matrix| Operand { matrix, bytes: slices.next().expect("`map` visits what `operands` lists") }))
}
