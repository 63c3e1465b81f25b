//! Which rows make each step.

use willfit_data::{Dataset, Order, Packing};

use super::data_error;
use crate::{Pack, Result, Settings};

impl Settings {
    /// Of `rows` samples, or packed rows.
    pub(crate) fn order(&self, rows: usize) -> Order {
        let order = Order::new(rows, self.batch() as usize, self.seed.unwrap_or_default(), !self.no_shuffle);
        let order = order.with_epochs_of(self.epoch_steps.unwrap_or(u32::MAX) as usize);
        if self.pack == Some(Pack::Stream) { order.endless() } else { order }
    }

    /// Whether a sample may be longer than a row.
    pub(super) fn splits_samples(&self) -> bool {
        matches!(self.pack, Some(Pack::Split | Pack::Stream))
    }

    /// Rows that are only measured are passed over once, even where training takes a stream.
    pub(crate) fn pack_rows(&self, data: &mut Dataset, length: u32, is_trained: bool) -> Result<()> {
        let packing = match self.pack.unwrap_or_default() {
            _ if data.sizes().is_empty() => return Ok(()),
            Pack::None => return Ok(()),
            Pack::Whole => Packing::Whole,
            Pack::Stream if is_trained => Packing::Stream {
                weights: self.data_weights.clone(),
                seed: self.seed.unwrap_or_default(),
                shuffle: !self.no_shuffle,
                batch: self.batch() as usize,
            },
            Pack::Split | Pack::Stream => Packing::Split,
        };
        data.pack(length, packing).map_err(data_error)
    }
}
