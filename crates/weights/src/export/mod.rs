//! A run's result for other tools.
//!
//! A format's file lays out a header and a list of tensors. [`stream`] then makes each tensor a piece at a time, so
//! the memory needed does not grow with the model.

mod action_tokenizer;
mod destination;
mod folder;
mod gguf;
mod lerobot;
mod mistral;
mod modelfile;
mod policy;
mod request;
mod special;
mod stream;
mod tuned;

use std::sync::Arc;

use destination::Destination;
pub use request::{Export, ExportFormat, Exported, WeightType};
use tuned::Tuned;
use willfit_job::event::Events;
use willfit_job::{Event, Result};

use crate::native::Disk;

/// Writes a model or an adapter for transformers, llama.cpp, Ollama, mistral-inference, openpi or LeRobot. Progress
/// comes as [`Event::Working`].
///
/// Nothing is overwritten, and after an error nothing is left. The future does its work when first polled, so an
/// interface runs it on a thread of its own.
///
/// ```no_run
/// # mod willfit_train { pub use {willfit_job::Result, willfit_weights::export::*}; }
/// use willfit_train::{Export, ExportFormat, export};
///
/// # async fn example() -> willfit_train::Result<()> {
/// let exported = export(&Export::new("run", ExportFormat::Gguf, "tuned.gguf"), |_| ()).await?;
/// println!("wrote {:?}", exported.files);
/// # Ok(())
/// # }
/// ```
pub async fn export(request: &Export, on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Exported> {
    let events = Events(Arc::new(on_event));
    request.check()?;
    let destination = Destination::new(request)?;
    let tuned = Tuned::find(request, &Disk::new(events.clone()), &events).await?;
    let layout = match request.format {
        ExportFormat::Merged => folder::layout(&tuned, request, &events).await?,
        ExportFormat::Gguf => gguf::model(&tuned, request, &events).await?,
        ExportFormat::GgufAdapter => gguf::adapter(&tuned, request, &events)?,
        ExportFormat::MistralLora => mistral::adapter(&tuned, request, &events)?,
    };
    let size_bytes = layout.size_bytes();
    let mut partial = destination.begin(size_bytes)?;
    stream::write(&tuned, &layout, &request.stop, &events, |bytes| partial.append(bytes)).await?;
    let files = partial.finish(&layout.companions)?;
    Ok(Exported { format: request.format, weight_type: layout.weight_type, files, size_bytes })
}
