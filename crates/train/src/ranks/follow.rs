//! What every rank but the first does once the weights are loaded.

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::inputs::RowSet;
use crate::machine::Piece;
use crate::weights::swap_average;
use crate::{Result, Run};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Order {
    /// A resumed run keeps the warm-up that it began with, which only the leader has read.
    Step {
        steps_done: u32,
        warmup: Option<u32>,
    },
    Validate,
    Measure {
        step: u32,
    },
    SwapAverage,
    Read(Piece),
    Write(Piece),
    Leave,
}

impl Run {
    /// Takes part in the leader's run until that ends. The leader reports every error but this rank's own.
    #[doc(hidden)]
    pub async fn follow(&mut self) -> Result<()> {
        let (ranks, mut bytes) = (self.machine.ranks.clone(), Vec::new());
        loop {
            let result = match ranks.next_order() {
                Order::Step { steps_done, warmup } => {
                    (self.progress.steps_done, self.inputs.settings.warmup) = (steps_done, warmup);
                    self.train().await.map(drop)
                }
                Order::Validate => self.mean_loss(RowSet::HeldOut).await.map(drop),
                Order::Measure { step } => self.loss_of_step(step).await.map(drop),
                Order::SwapAverage => swap_average(&self.graph, &mut self.machine).await,
                Order::Read(piece) => self.machine.read_state(piece, &mut bytes).await,
                Order::Write(piece) => {
                    bytes.resize(self.machine.size_bytes(piece), 0);
                    self.machine.write_state(piece, &mut bytes).await
                }
                Order::Leave => {
                    ranks.set(Stage::Free);
                    return Ok(());
                }
            };
            if ranks.stage() == Stage::Busy {
                return result;
            }
        }
    }
}
