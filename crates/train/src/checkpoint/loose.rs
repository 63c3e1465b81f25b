//! Checkpoints with no run folder, for a front end that has a place of its own for them, such as a browser's storage.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use serde::Deserialize;
use willfit_job::{Error, Result};
use willfit_weights::checkpoint::Checkpoint;

use super::record::Record;
use super::tensors;
use crate::run::Run;
use crate::setup::Setup;

impl Run {
    /// At most.
    #[doc(hidden)]
    pub fn checkpoint_bytes(&self) -> u64 {
        tensors::size_bytes(&self.graph, &self.runtime.plan.program)
    }

    #[doc(hidden)]
    pub async fn write_checkpoint(&mut self, append: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        tensors::write(self, BTreeMap::new(), append).await
    }

    /// Takes the run to one of its own checkpoints.
    #[doc(hidden)]
    pub async fn rewind(&mut self, mut checkpoint: Checkpoint<impl Read + Seek>) -> Result<()> {
        tensors::restore(&mut checkpoint, self).await
    }
}

impl Setup {
    /// Starts the run where `checkpoint` left it. Its settings, rows and weights must be those that it had.
    #[doc(hidden)]
    pub async fn resume(mut self, checkpoint: Checkpoint<impl Read + Seek>) -> Result<Run> {
        let place = checkpoint.path.clone();
        let record = Record::deserialize(&checkpoint.header.record)
            .map_err(|error| Error::bad_input(place.display(), error, "Start a new run"))?;
        self.open_weights().await?;
        record.check(&mut self, &place)?;
        record.check_length(&self)?;
        record.repeat_plan(&mut self);
        let mut run = self.start().await?;
        record.check_weights(&run, &place)?;
        run.rewind(checkpoint).await?;
        record.take_rate(&mut run);
        Ok(run)
    }
}
