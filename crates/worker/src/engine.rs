//! Runs what the interface asks for, one run at a time.

use willfit_train::{Message, Result, Run, Sampling, Settings, Setup, StepMetrics};

use crate::control::{Abandon, Control};
use crate::host::{self, Keeper};
use crate::{ASK_TOKENS, Command, RunPlan, Sample, State, Step, Update, demo};

/// Unless `eval_every` says otherwise, the samples are answered this many times in a run.
const SAMPLE_ROUNDS: u32 = 10;
const NO_MODEL: &str = "No model is loaded. Start a run first.";

/// A loaded model, and how far it has come.
pub struct Session {
    pub run: Run,
    keeper: Option<Keeper>,
    steps_done: u32,
    can_ask: bool,
}

/// The prompts whose answers show how a run is doing.
pub struct Watch {
    /// With the right answers, where they are known.
    pub prompts: Vec<(String, Option<String>)>,
    pub every_steps: Option<u32>,
    pub how: Sampling,
}

/// Ends when the interface is gone.
pub async fn serve(control: &mut Control) {
    let mut session: Option<Session> = None;
    while let Some(command) = control.next().await {
        let ended = match command {
            Command::Start { settings, out } => {
                drop(session.take());
                start(control, *settings, out).await
            }
            Command::StartDemo => {
                drop(session.take());
                demo::run(control).await
            }
            Command::Ask { .. } | Command::Save { .. } if session.is_none() => {
                control.tell(Update::Error(NO_MODEL.to_owned()));
                continue;
            }
            command => {
                if let Some(session) = &mut session {
                    session.do_errand(control, command).await;
                }
                continue;
            }
        };
        match ended {
            Ok(ended) => {
                session = ended;
                control.set_state(if session.is_some() { State::Done } else { State::Idle });
            }
            Err(error) => {
                control.tell(Update::Error(error.to_string()));
                control.set_state(State::Failed);
            }
        }
    }
}

async fn start(control: &mut Control, settings: Settings, out: Option<String>) -> Result<Option<Session>> {
    control.set_state(State::Loading);
    let keeper = out.map(|out| Keeper::new(&out)).transpose()?;
    let watch = Watch {
        prompts: settings.sample.iter().map(|prompt| (prompt.clone(), None)).collect(),
        every_steps: settings.eval_every,
        how: Sampling::default(),
    };
    let setup = host::setup(settings, control.listener());
    let Some(mut session) = Session::load(control, setup, ASK_TOKENS).await? else { return Ok(None) };
    session.keeper = keeper;
    session.train(control, &watch).await?;
    Ok(Some(session))
}

impl Session {
    /// `None` if it was stopped first.
    pub async fn load(
        control: &mut Control,
        setup: impl Future<Output = Result<Setup>>,
        ask_tokens: u32,
    ) -> Result<Option<Self>> {
        let outbox = control.outbox.clone();
        let loading = async {
            let mut setup = setup.await?;
            let mut can_ask = setup.make_room_to_answer(ask_tokens)?;
            let mut told_bytes = None;
            let mut tell_plan = |setup: &Setup, can_ask| {
                let plan = setup.plan();
                let (device, planned_bytes, steps) = (plan.device.clone(), plan.device_bytes, plan.steps.unwrap_or(0));
                if told_bytes.replace(planned_bytes) != Some(planned_bytes) {
                    let plan = RunPlan { snapshot: setup.snapshot(), device, planned_bytes, steps, can_ask };
                    outbox(Update::Plan(Box::new(plan)));
                }
            };
            tell_plan(&setup, can_ask);
            setup.settle().await?;
            can_ask &= setup.plan().fits;
            tell_plan(&setup, can_ask);
            Ok(Self { run: setup.start().await?, keeper: None, steps_done: 0, can_ask })
        };
        control.drive(Abandon::Anywhere, loading).await.transpose()
    }

    /// Takes the steps until they are done or the run is stopped.
    pub async fn train(&mut self, control: &mut Control, watch: &Watch) -> Result<()> {
        let steps = self.run.plan().steps.unwrap_or(0);
        let every_steps = watch.every_steps.unwrap_or(steps.div_ceil(SAMPLE_ROUNDS));
        if let Some(keeper) = &mut self.keeper {
            keeper.begin(&self.run)?;
        }
        control.set_state(State::Training);
        self.sample(control, watch).await?;
        loop {
            while let Some(command) = control.errand().await {
                self.do_errand(control, command).await;
            }
            if control.is_ending() {
                break;
            }
            control.take_paused_time();
            let stepped = control.drive(Abandon::BeforeUpdate, self.run.step()).await;
            let Some(mut step) = stepped.transpose()?.flatten() else { break };
            step.seconds = (step.seconds - control.take_paused_time().as_secs_f64()).max(0.0);
            self.steps_done = step.step;
            if let Some(keeper) = &mut self.keeper {
                keeper.log(&self.run, &step)?;
            }
            let StepMetrics { step, loss, grad_norm, lr, tokens, seconds, eval_loss, .. } = step;
            let measured_bytes = self.run.measured_device_bytes();
            control.tell(Update::Step(Step { step, loss, grad_norm, lr, tokens, seconds, eval_loss, measured_bytes }));
            if step.is_multiple_of(every_steps) || step == steps {
                self.sample(control, watch).await?;
            }
        }
        if let Some(keeper) = &mut self.keeper {
            let place = keeper.finish(&mut self.run).await?;
            control.tell(Update::Saved { place, step: self.steps_done });
        }
        Ok(())
    }

    async fn sample(&mut self, control: &mut Control, watch: &Watch) -> Result<()> {
        let mut samples = Vec::new();
        for (prompt, expected) in watch.prompts.iter().cloned() {
            let messages = [Message::user(&prompt)];
            let answering = self.run.answer(&messages, watch.how, |_| ());
            let Some(answer) = control.drive(Abandon::BeforeUpdate, answering).await else { return Ok(()) };
            samples.push(Sample { prompt, answer: shown(answer?), expected });
        }
        if !samples.is_empty() {
            control.tell(Update::Samples { step: self.steps_done, samples });
        }
        Ok(())
    }

    /// A failure here is told, and does not end the run.
    async fn do_errand(&mut self, control: &Control, command: Command) {
        let outcome = match command {
            Command::Ask { .. } if !self.can_ask => {
                let text = "This run cannot answer: it has no tokenizer, or its budget left no room for an answer.";
                Ok(Update::Error(text.to_owned()))
            }
            Command::Ask { prompt } => self.ask(control, prompt).await,
            Command::Save { folder } => {
                let saved = host::save(&mut self.run, &folder).await;
                saved.map(|place| Update::Saved { place, step: self.steps_done })
            }
            _ => return,
        };
        control.tell(outcome.unwrap_or_else(|error| Update::Error(error.to_string())));
    }

    async fn ask(&mut self, control: &Control, prompt: String) -> Result<Update> {
        let (messages, how) = ([Message::user(&prompt)], Sampling::default());
        let stream = |adapted| move |text: &str| control.tell(Update::Answering { adapted, text: text.to_owned() });
        let base = self.run.answer_without_adapter(&messages, how, stream(false)).await?.map(shown);
        let trained = shown(self.run.answer(&messages, how, stream(true)).await?);
        Ok(Update::Answered { prompt, trained, base })
    }
}

fn shown(answer: willfit_train::Answer) -> String {
    answer.text + if answer.finished { "" } else { " …" }
}
