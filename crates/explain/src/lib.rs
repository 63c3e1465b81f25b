//! Why another trainer ran out of memory. Internal to willfit: no stable API.
//!
//! [`explain`] reads the error and the job from pasted text, gives that trainer's habits to the model's own graph and
//! to the planner, and finds the refused request among the allocations that result. It touches no file.

mod advice;
mod answer;
mod candidates;
mod cause;
mod estimate;
mod job;
mod lessons;
mod log;
mod remedies;
mod takeover;

pub use answer::{Advice, Candidate, Explanation, Limit, Takeover};
use cause::Room;
pub use estimate::Estimate;
pub use job::Trainer;
use job::{Job, Length};
pub use lessons::{INCIDENTS, Incident};
use log::{Card, Log};
pub use log::{Family, Message, TrainerPhase};
use willfit_job::words::count;
use willfit_job::{Settings, Size};
use willfit_models::{Model, built_in};

#[derive(Clone, Copy)]
pub struct Question<'a> {
    /// Whatever was pasted. It may hold the config too.
    pub log: &'a str,
    pub config: Option<&'a str>,
    pub trainer: Option<Trainer>,
    /// They describe the other trainer's job, in place of what the text says.
    pub flags: &'a Settings,
    /// The config of the model that [`named_model`] gives, if the caller could read it. Without it, the model must be
    /// of a built-in size.
    pub model: Option<&'a Model>,
}

impl<'a> Question<'a> {
    pub fn new(log: &'a str, flags: &'a Settings) -> Self {
        Self { log, config: None, trainer: None, flags, model: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--config: {0}. Give that trainer's YAML file, TrainConfig or script, or name the trainer with --trainer.")]
    Config(String),
    #[error(transparent)]
    Train(#[from] willfit_job::Error),
}

/// The folder or hub id of the model that the flags or the text name.
pub fn named_model(question: &Question) -> Option<String> {
    Job::read(&Log::read(question.log)?, question, false).ok()?.settings.model
}

pub fn explain(question: &Question) -> Result<Explanation, Error> {
    question.flags.check_ranges()?;
    let Some(log) = Log::read(question.log) else { return Ok(Explanation::of_no_error()) };
    let flagged = question.model.cloned().or_else(|| built_in_model(question.flags.model.as_deref()?));
    let mut job = Job::read(&log, question, flagged.is_some_and(|model| model.policy.is_some()))?;
    let card =
        Card::find(question.flags, &log.message, &format!("{}\n{}", question.config.unwrap_or_default(), log.excerpt))?;
    let mut answer = Explanation::of_error(&log, card);
    let model = question
        .model
        .cloned()
        .or_else(|| built_in_model(job.size?))
        .or_else(|| candidates::guess_policy(&mut job, &log));
    let model = model.map(|model| job.settle(model));
    let room = card.map(|card| Room::new(card, &log.message, &job));
    answer.pool_bytes = room.filter(|room| room.is_part()).map(|room| room.bytes);

    if let Some(model) = &model {
        if let Err(error) = candidates::add(&mut answer, &mut job, model, &log, room) {
            job.caveats.push(format!("There is no estimate, since {error}."));
        }
        if job.other_task.is_none() {
            takeover::add(&mut answer, &job, model, card, question)?;
        }
    } else if log.message.family == Family::Xla && answer.requested_bytes.is_some() {
        answer.tensor =
            Some("That may be no single tensor: XLA asks for a whole step's scratch in one block.".to_owned());
    }
    answer.phase_is_inferred = log.stage.is_none() && answer.phase.is_some();
    answer.trainer = Some(job.trainer).filter(|_| !job.trainer_is_assumed);
    answer.model = model.as_ref().and(job.size.map(str::to_owned).or(job.settings.model.clone()));
    answer.summary = answer.summarise();
    (answer.limit, answer.cause) = cause::find(&answer, &log.message, &job, room);
    answer.advice = advice::give(&answer, &log.message, &job, model.as_ref(), room);
    answer.questions.extend(questions(&answer, &job, room));
    answer.questions.extend(card.filter(|_| log.message.total_bytes.is_some()).and_then(Card::disagreement));
    Ok(answer)
}

fn built_in_model(name: &str) -> Option<Model> {
    Some(Model::from_config(&built_in(name)?.config).expect("the built-in configs are valid"))
}

/// What is missing, where it would change the answer.
fn questions(answer: &Explanation, job: &Job, room: Option<Room>) -> Vec<String> {
    if let Some(task) = job.other_task {
        return vec![format!(
            "This looks like {task}, which willfit neither estimates nor does. If it is supervised training, give --trainer."
        )];
    }
    let mut questions = Vec::new();
    if answer.model.is_none() {
        let named =
            job.settings.model.as_ref().map(|name| format!(" The text names {name}, which is no built-in size."));
        questions.push(format!(
            "Which model? Give --model: a folder, a hub id or a built-in size.{}",
            named.unwrap_or_default()
        ));
    }
    if room.is_none() {
        questions.push("Which card? Give --gpu, or its size as --memory.".to_owned());
    }
    if let Some(library) = job.unmodelled {
        questions.push(format!(
            "There is no estimate, since {library} is not modelled. Give --trainer for that of a plain trainer."
        ));
    } else if job.trainer_is_assumed
        && answer.allocator.as_ref().is_some_and(|message| message.family.has_known_trainers())
    {
        let assumed = answer.estimate.as_ref().map(|_| format!(" The estimate assumes {}.", job.trainer));
        questions
            .push(format!("Which trainer? Give --trainer, or its config as --config.{}", assumed.unwrap_or_default()));
    } else if !job.has_config && !job.trainer_is_assumed {
        questions.push(
            "Which settings? Give --config, or flags such as --method and --rank; until then, defaults are assumed."
                .to_owned(),
        );
    }
    let state_overflows =
        answer.estimate.as_ref().zip(room).is_some_and(|(estimate, room)| estimate.state_bytes > room.bytes);
    if (answer.estimate.is_some() || answer.command.is_some()) && !state_overflows {
        if !job.knows_rows {
            questions.push(format!("How many rows in a batch? Give --batch; {} is assumed.", job.habits.rows));
        }
        if job.length == Length::Unknown {
            questions.push(format!(
                "How long are the rows? Give --max-length; {} tokens are assumed.",
                count(job.habits.tokens)
            ));
        }
    }
    questions.extend(job.caveats.iter().cloned());
    questions
}

/// An estimate deserves no more digits than these.
fn about(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 30) {
        ..1.0 => Size(bytes).to_string(),
        gibibytes @ ..100.0 => format!("{gibibytes:.1} GiB"),
        gibibytes => format!("{gibibytes:.0} GiB"),
    }
}
