//! What every rank but the first does once the weights are loaded.

use willfit_inputs::RowSet;
use willfit_job::Result;
use willfit_runtime::ranks::Order;
use willfit_runtime::state::swap_average;

use super::state::Run;

impl Run {
    /// Takes part in the leader's run until that ends. The leader reports every error but this rank's own.
    #[doc(hidden)]
    pub async fn follow(&mut self) -> Result<()> {
        let (ranks, mut bytes) = (self.runtime.ranks.clone(), Vec::new());
        loop {
            let result = match ranks.next_order() {
                Order::Step { steps_done, warmup } => {
                    (self.progress.steps_done, self.inputs.settings.warmup) = (steps_done, warmup);
                    self.train().await.map(drop)
                }
                Order::Validate => self.mean_loss(RowSet::HeldOut).await.map(drop),
                Order::Measure { step } => self.loss_of_step(step).await.map(drop),
                Order::SwapAverage => swap_average(&self.graph, &mut self.runtime).await,
                Order::Read(piece) => self.runtime.read_state(piece, &mut bytes).await,
                Order::Write(piece) => {
                    bytes.resize(self.runtime.size_bytes(piece), 0);
                    self.runtime.write_state(piece, &mut bytes).await
                }
                Order::Leave => return Ok(()),
            };
            if ranks.is_busy() {
                return result;
            }
        }
    }
}
