//! Runs what the interface asks for, one run at a time.

use willfit_train::{ErrorKind, Message, Result, Run, Sampling, Settings, Setup, StepMetrics};

use crate::control::{Control, shown};
use crate::host::{self, Keeper};
use crate::{ASK_TOKENS, Command, RunPlan, State, Step, Update, demo};

const NO_MODEL: &str = "No model is loaded. Start a run first.";

/// A loaded model.
pub struct Session {
    pub run: Run,
    keeper: Keeper,
    can_ask: bool,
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
            Command::Ask { .. } | Command::Predict { .. } | Command::Save { .. } if session.is_none() => {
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

async fn start(control: &mut Control, mut settings: Settings, out: Option<String>) -> Result<Option<Session>> {
    control.set_state(State::Loading);
    let keeper = Keeper::new(out, &mut settings)?;
    let listener = control.listener(settings.sample.len());
    let setup = host::setup(settings, listener);
    let Some(mut session) = Session::load(control, setup, keeper, ASK_TOKENS).await? else { return Ok(None) };
    while session.step(control).await? {}
    Ok(Some(session))
}

impl Session {
    /// `None` if it was stopped first.
    pub async fn load(
        control: &mut Control,
        setup: impl Future<Output = Result<Setup>>,
        mut keeper: Keeper,
        ask_tokens: u32,
    ) -> Result<Option<Self>> {
        let outbox = control.outbox.clone();
        let loading = async {
            let mut setup = setup.await?;
            let is_policy = !setup.plan().parts.is_empty();
            let can_ask = !is_policy && setup.make_room_to_answer(ask_tokens)?;
            let tell_plan = |setup: &Setup| {
                let plan = setup.plan();
                let (device, planned_bytes, steps) = (plan.device.clone(), plan.device_bytes, plan.steps.unwrap_or(0));
                let plan = RunPlan { snapshot: setup.snapshot(), device, planned_bytes, steps, can_ask, is_policy };
                outbox(Update::Plan(Box::new(plan)));
            };
            tell_plan(&setup);
            let told = setup.plan().clone();
            setup.fetch_weights().await?;
            keeper.prepare(&mut setup).await?;
            if *setup.plan() != told {
                tell_plan(&setup);
            }
            Ok(Self { run: keeper.start(setup).await?, keeper, can_ask })
        };
        let session = control.load(loading).await.transpose();
        if let Ok(Some(_)) = session {
            control.set_state(State::Training);
        }
        session
    }

    /// Does what has been asked for meanwhile, and takes a step. False once the run is finished or stopped.
    pub async fn step(&mut self, control: &mut Control) -> Result<bool> {
        while let Some(command) = control.errand().await {
            self.do_errand(control, command).await;
        }
        control.take_paused_time();
        match control.drive(self.run.stop_handle(), self.keeper.step(&mut self.run)).await {
            Ok(Some(StepMetrics { step, loss, grad_norm, lr, tokens, seconds, eval_loss, .. })) => {
                // A pause inside validation is not part of `seconds`, and must not be taken from it.
                let paused = control.take_paused_time().as_secs_f64();
                let seconds = if paused < seconds { seconds - paused } else { seconds };
                let measured_bytes = self.run.measured_device_bytes();
                let step = Step { step, loss, grad_norm, lr, tokens, seconds, eval_loss, measured_bytes };
                control.tell(Update::Step(step));
                return Ok(true);
            }
            Ok(None) if self.run.stopped_early() => {
                control.tell(Update::Note("The run ended early, as the held-out loss had stopped falling.".to_owned()));
            }
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::Stopped => control.tell(Update::Note(error.to_string())),
            // The model stays loaded, so that its steps can be saved.
            Err(error) if error.leaves_weights_sound() && self.run.steps_done() > 0 => {
                self.keeper = Keeper::default();
                control.tell(Update::Error(error.to_string()));
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        // The model stays loaded if its folder fails, so that it can still be saved elsewhere.
        match std::mem::take(&mut self.keeper).finish(&mut self.run).await {
            Ok(Some(place)) => control.tell(Update::Saved { place, step: self.run.steps_done() }),
            Ok(None) => {}
            Err(error) => control.tell(Update::Error(error.to_string())),
        }
        Ok(false)
    }

    /// A failure here is told, and does not end the run.
    async fn do_errand(&mut self, control: &Control, command: Command) {
        let outcome = match command {
            Command::Ask { .. } if !self.can_ask => {
                let text = "This run cannot answer: it has no tokenizer, or its budget left no room for an answer.";
                Ok(Update::Error(text.to_owned()))
            }
            Command::Ask { prompt } => self.ask(control, prompt).await,
            Command::Predict { row } => {
                let predicted = self.run.predict(row).await.map(Box::new);
                predicted.map(|prediction| Update::Predicted { step: self.run.steps_done(), prediction })
            }
            Command::Save { folder } => {
                let saved = host::save(&mut self.run, &folder).await;
                saved.map(|place| Update::Saved { place, step: self.run.steps_done() })
            }
            _ => return,
        };
        control.tell(outcome.unwrap_or_else(|error| Update::Error(error.to_string())));
    }

    async fn ask(&mut self, control: &Control, prompt: String) -> Result<Update> {
        let (messages, how) = ([Message::user(&prompt)], Sampling::default());
        let stream = |adapted| move |text: &str| control.tell(Update::Answering { adapted, text: text.to_owned() });
        let shown = |answer: willfit_train::Answer| shown(answer.text, answer.finished);
        let base = self.run.answer_without_adapter(&messages, how, stream(false)).await?.map(shown);
        let trained = shown(self.run.answer(&messages, how, stream(true)).await?);
        Ok(Update::Answered { prompt, trained, base })
    }
}

/// Checkpoints need a folder, and settings about them must not be passed over in silence.
pub fn needs_no_folder(settings: &Settings) -> Result<()> {
    let Settings { resume, save_every, save_minutes, keep_checkpoints, .. } = settings;
    if *resume || save_every.is_some() || save_minutes.is_some() || keep_checkpoints.is_some() {
        let next_step = "Name a folder for the run, which only the desktop app can, or leave those settings out";
        return Err(
            willfit_formats::Error::bad_input("checkpoints", "the run has no folder for them", next_step).into()
        );
    }
    Ok(())
}
