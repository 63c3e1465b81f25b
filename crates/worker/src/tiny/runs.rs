//! A recipe's run, and its answers.

use std::sync::Arc;

use willfit_train::{Event, Message, Result, Run, Sampling, Setup, Task};

use super::material::Material;
use super::recipe::{Recipe, Stage};
use crate::Sample;
use crate::control::shown;
use crate::memory::Memory;

/// `files` has the base model, unless the weights are random.
pub async fn set_up(
    recipe: &Recipe,
    stage: Stage,
    material: &Material,
    files: Memory,
    on_event: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Setup> {
    let files = Box::new(material.files(files, recipe.width, recipe.layers));
    Setup::with_storage(recipe.settings(stage, material), Task::Train, files, Arc::new(on_event)).await
}

pub async fn sample(run: &mut Run, material: &Material) -> Result<Vec<Sample>> {
    let (mut how, mut samples) = (Sampling::default(), Vec::new());
    how.max_tokens = material.answer_tokens();
    for (prompt, expected) in material.probes.clone() {
        let answer = run.answer(&[Message::user(&prompt)], how, |_| ()).await?;
        samples.push(Sample { prompt, answer: shown(answer.text, answer.finished), expected });
    }
    Ok(samples)
}
