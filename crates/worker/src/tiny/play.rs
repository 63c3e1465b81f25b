//! Trains recipes one after another, beside whatever real run is going on.

use std::collections::VecDeque;
use std::time::Duration;

use futures_channel::mpsc::UnboundedReceiver;
use web_time::Instant;
use willfit_train::{Result, Run, Setup};

use super::material::Material;
use super::recipe::{BASE, Recipe, Stage};
use super::runs::{sample, set_up};
use crate::control::Outbox;
use crate::memory::Memory;
use crate::{Command, Played, Update, host};

const SAMPLE_EVERY_STEPS: u32 = 20;
/// Steps are told in batches, and a browser delivers commands only between those.
const TELL_INTERVAL: Duration = Duration::from_millis(50);
const BASES_KEPT: usize = 8;

pub struct Player {
    inbox: UnboundedReceiver<Command>,
    outbox: Outbox,
    /// The first is running.
    queue: VecDeque<(u64, Recipe)>,
    /// The most recently made last.
    bases: VecDeque<(Recipe, Memory)>,
}

impl Player {
    pub fn new(inbox: UnboundedReceiver<Command>, outbox: Outbox) -> Self {
        Self { inbox, outbox, queue: VecDeque::new(), bases: VecDeque::new() }
    }

    /// Ends when the interface is gone.
    pub async fn serve(&mut self) {
        loop {
            if let Some((id, recipe)) = self.queue.front().cloned() {
                let outcome = self.play(id, &recipe).await;
                self.end(id, outcome.err().map(|error| error.to_string()));
            } else if let Ok(command) = self.inbox.recv().await {
                self.hear(command).await;
            } else {
                return;
            }
        }
    }

    /// After a panic, so that the recipe which caused it is not tried again.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn fail(&mut self, cause: String) {
        match self.queue.front() {
            Some(&(id, _)) => self.end(id, Some(cause)),
            None => (self.outbox)(Update::NotTaken(cause)),
        }
    }

    fn end(&mut self, id: u64, error: Option<String>) {
        self.queue.retain(|waiting| waiting.0 != id);
        self.tell(id, Played::Ended(error));
    }

    fn tell(&self, id: u64, news: Played) {
        (self.outbox)(Update::Played { id, news });
    }

    async fn hear(&mut self, command: Command) {
        match command {
            Command::Play { id, recipe } => self.queue.push_back((id, *recipe)),
            Command::StopPlaying { id } => self.end(id, None),
            Command::PlanRecipe { recipe } => {
                let plan = async {
                    recipe.check()?;
                    // Random weights take the same bytes as the base, which may not have been made yet.
                    let mut blank = *recipe;
                    blank.settings.random_weights = true;
                    let material = blank.material(Stage::Tuned);
                    planned(&blank, Stage::Tuned, &material, Memory::default()).await
                };
                let plan = plan.await.map(|setup| Box::new(setup.snapshot())).map_err(|error| error.to_string());
                (self.outbox)(Update::RecipePlan { plan });
            }
            _ => unreachable!("the router sends only recipes here"),
        }
    }

    async fn play(&mut self, id: u64, recipe: &Recipe) -> Result<()> {
        recipe.check()?;
        let known = self.bases.iter().find(|base| base.0.has_base_of(recipe)).map(|base| base.1.clone());
        let base = match known {
            Some(base) => base,
            None => {
                let mut base = Memory::default();
                let Some(mut run) = self.train(id, recipe, Stage::Base, base.clone()).await? else { return Ok(()) };
                base.save(&mut run, BASE).await?;
                self.bases.drain(..self.bases.len().saturating_sub(BASES_KEPT - 1));
                self.bases.push_back_mut((recipe.clone(), base)).1.clone()
            }
        };
        self.train(id, recipe, Stage::Tuned, base).await.map(drop)
    }

    /// `None` if it was stopped.
    async fn train(&mut self, id: u64, recipe: &Recipe, stage: Stage, files: Memory) -> Result<Option<Run>> {
        let (material, is_base) = (recipe.material(stage), stage == Stage::Base);
        let mut run = planned(recipe, stage, &material, files).await?.start().await?;
        if !is_base {
            self.tell(id, Played::Plan(Box::new(run.plan().clone())));
        }
        let (mut steps, mut told_at) = (Vec::new(), Instant::now());
        loop {
            if !is_base && (run.steps_done().is_multiple_of(SAMPLE_EVERY_STEPS) || run.is_finished()) {
                self.tell(id, Played::Samples(sample(&mut run, &material).await?));
            }
            if run.is_finished() || told_at.elapsed() >= TELL_INTERVAL {
                self.tell(id, Played::Steps { is_base, steps: std::mem::take(&mut steps) });
                host::rest().await;
                while let Ok(command) = self.inbox.try_recv() {
                    self.hear(command).await;
                }
                if self.queue.front().is_none_or(|first| first.0 != id) {
                    return Ok(None);
                }
                told_at = Instant::now();
            }
            match run.step().await? {
                Some(step) => steps.push(step),
                None => return Ok(Some(run)),
            }
        }
    }
}

async fn planned(recipe: &Recipe, stage: Stage, material: &Material, files: Memory) -> Result<Setup> {
    let mut setup = set_up(recipe, stage, material, files, drop).await?;
    setup.plan_to_answer(material.row_tokens())?;
    Ok(setup)
}
