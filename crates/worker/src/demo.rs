//! The built-in demo: a tiny transformer learns to say numbers, and then an adapter teaches it an older way.

use willfit_train::Result;

use crate::control::Control;
use crate::memory::Memory;
use crate::output::Output;
use crate::session::Session;
use crate::tiny::{self, BASE, Recipe, Stage, TinyTask};
use crate::{State, Update};

const SAMPLE_EVERY_STEPS: u32 = 20;

/// With a title and a text.
const STAGES: [(Stage, &str, &str); 2] = [
    (
        Stage::Base,
        "Training a tiny transformer from nothing",
        "It starts with random weights, and all of them are trained. It learns to say three-digit numbers in words. The \
         samples are numbers that it is never shown.",
    ),
    (
        Stage::Tuned,
        "Adapting it with LoRA",
        "Now its weights are frozen, and only a small adapter is trained. It learns the old way of counting, as in \
         \u{201c}four and twenty blackbirds\u{201d}.",
    ),
];

/// Gives the last run that was loaded.
pub async fn run(control: &mut Control) -> Result<Option<Session>> {
    let mut files = Memory::default();
    let Some(mut first) = run_stage(control, 0, &files).await? else { return Ok(None) };
    if control.is_ending() {
        return Ok(Some(first));
    }
    files.save(&mut first.run, BASE).await?;
    drop(first);
    run_stage(control, 1, &files).await
}

async fn run_stage(control: &mut Control, index: usize, files: &Memory) -> Result<Option<Session>> {
    let ((stage, title, text), recipe) = (STAGES[index], Recipe::new(TinyTask::Numbers));
    control.set_state(State::Loading);
    let (number, of) = (index as u32 + 1, STAGES.len() as u32);
    control.tell(Update::Stage { number, of, title: title.to_owned(), text: text.to_owned() });

    let material = recipe.material(stage);
    let setup = tiny::set_up(&recipe, stage, &material, files.clone(), control.listener(0));
    let Some(mut session) = Session::load(control, setup, Output::Nowhere, material.row_tokens()).await? else {
        return Ok(None);
    };
    // The adapter is of no use without its base, which exists nowhere else.
    session.beside = files.under(BASE);
    loop {
        let step = session.run.steps_done();
        if step.is_multiple_of(SAMPLE_EVERY_STEPS) && !control.is_ending() {
            control.tell(Update::Samples { step, samples: tiny::sample(&mut session.run, &material).await? });
        }
        if !session.step(control).await? {
            return Ok(Some(session));
        }
    }
}
