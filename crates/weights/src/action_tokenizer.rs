//! Where a pi0-FAST's action tokenizer is: in a folder of its own, or in a policy's, as LeRobot saves it.

use willfit_formats::{BoxFuture, File, Folder};
use willfit_job::storage::{Storage, is_hub_id};
use willfit_job::{Error, Result};

/// Its folder in a policy's.
pub const INSIDE: &str = "action_tokenizer";

pub struct ActionTokenizer {
    folder: Box<dyn Folder>,
    pub is_inside: bool,
}

impl ActionTokenizer {
    pub async fn find(name: &str, storage: &dyn Storage) -> Result<Self> {
        let folder = match storage.locate(name) {
            Some(located) => located.folder,
            None if is_hub_id(name) => storage.hub(name),
            None => {
                let place = format!("--action-tokenizer {name}");
                return Err(Error::bad_input(place, "there is no such file or folder", "Check the path"));
            }
        };
        Ok(Self { is_inside: Self::is_in(&*folder).await, folder })
    }

    pub async fn is_in(policy: &dyn Folder) -> bool {
        matches!(policy.open(&format!("{INSIDE}/processor_config.json")).await, Ok(Some(_)))
    }
}

impl Folder for ActionTokenizer {
    fn name(&self) -> String {
        if self.is_inside { format!("{}/{INSIDE}", self.folder.name()) } else { self.folder.name() }
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, willfit_formats::Result<Option<Box<dyn File>>>> {
        let path = if self.is_inside { format!("{INSIDE}/{file}") } else { file.to_owned() };
        Box::pin(async move { self.folder.open(&path).await })
    }
}
