//! Runs what the interface asks for, one run at a time.

use willfit_train::{Result, Settings};

use crate::control::Control;
use crate::host::{self, RunOutput};
use crate::session::Session;
use crate::{ASK_TOKENS, Command, State, Update, demo};

const NO_MODEL: &str = "No model is loaded. Start a run first.";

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
                    session.answer_request(control, command).await;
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
    let output = RunOutput::new(out, &mut settings)?;
    let listener = control.listener(settings.sample.len());
    let setup = host::setup(settings, listener);
    let Some(mut session) = Session::load(control, setup, output, ASK_TOKENS).await? else { return Ok(None) };
    while session.step(control).await? {}
    Ok(Some(session))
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
