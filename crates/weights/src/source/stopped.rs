//! A full fine-tune's checkpoint as a model. It holds only the trained weights, so the rest comes from the run's base.

use std::cell::OnceCell;

use willfit_formats::{BoxFuture, File, Folder};
use willfit_job::storage::{Located, Storage};
use willfit_job::{Error, Result};
use willfit_models::Model;

use super::{ModelSource, Origin, RunRecord, TRAINED, unusable};
use crate::files::STATISTICS;
use crate::fingerprints::Fingerprints;

/// A stopped run's base may be another. Folders that were renamed can make that chain a circle.
const LONGEST_CHAIN: u32 = 8;

impl ModelSource {
    /// `None` unless `name` is a stopped run or a checkpoint.
    pub(super) async fn of_checkpoint(name: &str, storage: &dyn Storage, depth: u32) -> Result<Option<Self>> {
        let Some(Located { folder, lasting_path, .. }) = storage.checkpoint(name).await? else { return Ok(None) };
        let is_model = folder.open(TRAINED).await?.is_some();
        let Some(record) = RunRecord::read(&*folder).await?.filter(|_| is_model) else {
            return Err(Error::bad_input(name, "it holds an adapter, not a model", "Give it as --adapter"));
        };
        let (run, finish) = (record.settings_here(storage), "finish the run with `train --resume`, for a whole model");
        if depth == LONGEST_CHAIN || run.random_weights && run.expert_only {
            return Err(Error::bad_input(name, "no file holds this checkpoint's base", format!("First {finish}")));
        }
        storage.pin(&record.model_commits());
        let base_name = run.model_name()?;
        let find = async {
            match Box::pin(Self::of_checkpoint(base_name, storage, depth + 1)).await? {
                Some(base) => Ok(base),
                None => match Self::find_saved(base_name, storage).await? {
                    base if base.origin != Origin::BuiltIn || run.random_weights => Ok(base),
                    base => Self::on_hub(&base.lasting_name, storage).await,
                },
            }
        };
        let lost = |cause: String| {
            let next_step = format!("Put it back; or give its new place as --model and {finish}");
            Error::bad_input(name, format!("a checkpoint needs its base, {base_name}, {cause}"), next_step)
        };
        let found: Result<Self> = find.await;
        let mut base = found.map_err(|error| lost(format!("which cannot be opened ({error})")))?;
        if Fingerprints::of_config(&base.config) != record.fingerprints.config {
            return Err(lost("whose config.json has changed".to_owned()));
        }
        run.shape_policy(&mut base.model)?;
        let config = base.config_for("float32");
        Ok(Some(Self {
            lasting_name: lasting_path,
            folder: Box::new(Layered { own: folder, base: base.folder }),
            origin: Origin::Local,
            model: Model::from_config(&config).map_err(|error| unusable(name, &error))?,
            config,
            naming: OnceCell::new(),
            checkpoint_of: Some(run),
            ..base
        }))
    }
}

/// The checkpoint's files, and the base's tokenizer and weights.
struct Layered {
    own: Box<dyn Folder>,
    base: Box<dyn Folder>,
}

impl Folder for Layered {
    fn name(&self) -> String {
        self.own.name()
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, willfit_formats::Result<Option<Box<dyn File>>>> {
        if [TRAINED, "run.json", STATISTICS].contains(&file) { &self.own } else { &self.base }.open(file)
    }
}
