//! Runs what the interface asks for, one run at a time.

use willfit_train::{Result, Settings};

use crate::control::Control;
use crate::host;
use crate::keeper::{self, Keeper};
use crate::output::Output;
use crate::session::Session;
use crate::{ASK_TOKENS, Command, State, Update, demo};

const NO_MODEL: &str = "No model is loaded. Start a run first.";

/// Ends when the interface is gone.
pub async fn serve(control: &mut Control) {
    let mut session: Option<Session> = None;
    control.tell(Update::Kept(keeper::kept_run().await));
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
            Command::ResumeKept => {
                drop(session.take());
                resume_kept(control).await
            }
            Command::DeleteKept => {
                keeper::delete_kept().await.unwrap_or_else(|error| control.tell(Update::NotTaken(error.to_string())));
                control.tell(Update::Kept(keeper::kept_run().await));
                continue;
            }
            Command::Pause | Command::GoOn | Command::Stop => continue,
            _ if session.is_none() => {
                control.tell(Update::Error(NO_MODEL.to_owned()));
                continue;
            }
            command => {
                if let Some(session) = &mut session {
                    session.answer_request(control, command).await;
                }
                continue;
            }
        };
        control.tell(Update::Kept(keeper::kept_run().await));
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
    let output = Output::new(out, &mut settings, control.outbox.clone())?;
    train(control, settings, output).await
}

async fn resume_kept(control: &mut Control) -> Result<Option<Session>> {
    control.set_state(State::Loading);
    let (keeper, settings) = Keeper::of_kept(control.outbox.clone()).await?;
    train(control, settings, Output::Shelf(Box::new(keeper))).await
}

async fn train(control: &mut Control, settings: Settings, output: Output) -> Result<Option<Session>> {
    let listener = control.listener(settings.sample.len());
    let setup = host::setup(settings, listener);
    let Some(mut session) = Session::load(control, setup, output, ASK_TOKENS).await? else { return Ok(None) };
    while session.step(control).await? {}
    Ok(Some(session))
}
