//! Supervised fine-tuning: the mean cross entropy of the trained tokens.

use willfit_formats::BoxFuture;
use willfit_inputs::{Inputs, RowSet};
use willfit_job::Result;

use super::pack::text_batch;
use crate::evaluation::Evaluation;
use crate::objective::{Batch, BatchRequest, Needs, Objective};
use crate::sampler::Sampler;

pub(crate) struct NextToken;

impl Objective for NextToken {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn batch(&self, inputs: &Inputs, request: &BatchRequest) -> Result<Batch> {
        text_batch(inputs, request, 1)
    }

    fn evaluate<'a>(
        &'a self,
        _inputs: &'a Inputs,
        _set: RowSet,
        _sampler: Sampler<'a>,
        evaluation: Evaluation,
    ) -> BoxFuture<'a, Result<Evaluation>> {
        Box::pin(async move { Ok(Evaluation { perplexity: evaluation.loss.exp(), ..evaluation }) })
    }
}
