//! Where a run's checkpoints go.

use willfit_train::internal::Trouble;
use willfit_train::{Error, Result, Run, Settings, Setup, StepMetrics};

use crate::control::Outbox;
use crate::keeper::Keeper;

pub enum Output {
    /// For the demo, which is quickly made again.
    Nowhere,
    Shelf(Box<Keeper>),
    /// With its path. It gets the logs and the result too.
    #[cfg(not(target_arch = "wasm32"))]
    Folder(Box<willfit_train::RunFolder>, String),
}

impl Output {
    /// Completes the settings of a run that is resumed from its folder.
    pub fn new(out: Option<String>, settings: &mut Settings, outbox: Outbox) -> Result<Self> {
        let Some(path) = out else {
            refuse_folder_settings(settings)?;
            return Ok(Self::Shelf(Box::new(Keeper::new(settings.clone(), outbox))));
        };
        cfg_select! {
            target_arch = "wasm32" => {
                Err(Error::bad_input(path, "a browser cannot write to a folder", "Leave it out"))
            }
            _ => {
                let folder = willfit_train::RunFolder::open(&path, settings)?;
                *settings = folder.complete(settings.clone())?;
                Ok(Self::Folder(Box::new(folder), path))
            }
        }
    }

    /// The plan may change to that of the checkpoint in a folder.
    pub async fn prepare(&mut self, setup: &mut Setup) -> Result<()> {
        setup.fetch_weights().await?;
        #[cfg(not(target_arch = "wasm32"))]
        if let Self::Folder(folder, _) = self {
            folder.prepare(setup).await?;
        }
        Ok(())
    }

    pub async fn start(&mut self, setup: Setup) -> Result<Run> {
        match self {
            Self::Nowhere => setup.start().await,
            Self::Shelf(keeper) => keeper.start(setup).await,
            #[cfg(not(target_arch = "wasm32"))]
            Self::Folder(folder, _) => folder.start(setup).await,
        }
    }

    /// After a divergence, the run has been put back to its last good checkpoint, if it has one.
    pub async fn step(&mut self, run: &mut Run) -> Result<Option<StepMetrics>> {
        match self {
            Self::Nowhere => run.step().await,
            Self::Shelf(keeper) => match keeper.step(run).await {
                Err(error) if error.trouble() == Some(Trouble::Diverged) => match keeper.rescue(run).await {
                    Ok(()) => Err(error),
                    Err(failure) => Err(error.and(failure)),
                },
                step => step,
            },
            #[cfg(not(target_arch = "wasm32"))]
            Self::Folder(folder, _) => folder.step(run).await,
        }
    }

    /// Lets go of a folder, and returns its path. A run that was stopped has left a checkpoint there.
    pub async fn finish(&mut self, run: &mut Run, has_failed: bool) -> Result<Option<String>> {
        match std::mem::replace(self, Self::Nowhere) {
            _ if run.steps_done() == 0 => {}
            Self::Nowhere => {}
            Self::Shelf(mut keeper) => {
                if !has_failed || keeper.held().last() != Some(&run.steps_done()) {
                    keeper.keep(run).await;
                }
                *self = Self::Shelf(keeper);
            }
            #[cfg(not(target_arch = "wasm32"))]
            Self::Folder(..) if has_failed => {}
            #[cfg(not(target_arch = "wasm32"))]
            Self::Folder(mut folder, path) => {
                if run.is_finished() {
                    folder.save(run).await?;
                }
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}

/// Settings about lasting checkpoints must not be passed over in silence.
fn refuse_folder_settings(settings: &Settings) -> Result<()> {
    let lasts = cfg!(target_arch = "wasm32");
    let given = [
        ("--resume", settings.resume),
        ("--keep-checkpoints", settings.keep_checkpoints.is_some()),
        ("--save-every", settings.save_every.is_some() && !lasts),
        ("--save-minutes", settings.save_minutes.is_some() && !lasts),
    ];
    let Some((flag, _)) = given.into_iter().find(|(_, is_given)| *is_given) else { return Ok(()) };
    Err(match lasts {
        true => Error::bad_input(flag, "a page keeps its last run's checkpoints by itself", "Clear that setting"),
        false => {
            Error::bad_input(flag, "the run has no folder for checkpoints", "Give a run folder, or clear that setting")
        }
    })
}
