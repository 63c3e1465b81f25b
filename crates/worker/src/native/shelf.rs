//! Checkpoints in unnamed files, which the system removes however the program ends.

use std::collections::BTreeMap;
use std::io;

use willfit_data::Scratch;
use willfit_train::snapshot::scratch_file;

/// By step.
#[derive(Default)]
pub struct Shelf(BTreeMap<u32, Box<dyn Scratch>>);

impl Shelf {
    /// Nothing outlasts its run.
    pub async fn newest_note() -> Option<String> {
        None
    }

    pub async fn draft(&mut self) -> io::Result<Box<dyn Scratch>> {
        scratch_file()
    }

    /// The draft becomes the last of `held`, and the steps that are not among those go.
    pub async fn put(&mut self, draft: Box<dyn Scratch>, _note: String, held: &[u32]) -> io::Result<()> {
        self.0.extend(held.last().map(|&step| (step, draft)));
        self.0.retain(|step, _| held.contains(step));
        Ok(())
    }

    pub async fn open(&mut self, step: u32) -> io::Result<&mut Box<dyn Scratch>> {
        self.0.get_mut(&step).ok_or_else(|| io::Error::other(format!("there is none of step {step}")))
    }

    pub async fn clear(&mut self) -> io::Result<()> {
        self.0.clear();
        Ok(())
    }
}
