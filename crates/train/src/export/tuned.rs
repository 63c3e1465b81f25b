//! Finds what is to be exported: a model, and perhaps an adapter on it.

use willfit_data::{Tokenizer, TokenizerFiles};
use willfit_formats::Checkpoint;
use willfit_graph::{Graph, Lora, Tuning};
use willfit_models::built_ins;

use super::{Export, ExportFormat};
use crate::event::Events;
use crate::source::{AdapterSource, ModelSource, Origin};
use crate::storage::{Located, Storage, is_hub_id};
use crate::weights::Stored;
use crate::{Error, Quantize, Result, Settings};

pub(super) struct Tuned {
    pub source: ModelSource,
    /// With the adapter's parameters.
    pub graph: Graph,
    pub adapter: Option<(Lora, Stored)>,
    /// A GGUF adapter needs none.
    pub tokenizer: Option<(Tokenizer, TokenizerFiles)>,
    /// The `--tokenizer` of the export or of the run.
    pub tokenizer_name: Option<String>,
}

impl Tuned {
    /// Reads configs and the adapter's header, and leaves the base's weights until a format has accepted the rest.
    pub async fn find(request: &Export, storage: &dyn Storage, events: &Events) -> Result<Self> {
        let name = &request.source;
        let mut settings =
            Settings { model: request.model.clone(), tokenizer: request.tokenizer.clone(), ..Settings::default() };
        let adapter = if holds_adapter(name, storage).await? {
            let adapter = AdapterSource::find(name, storage).await?;
            take_over(&adapter, name, &mut settings, events)?;
            Some(adapter)
        } else if request.format == ExportFormat::GgufAdapter {
            return Err(Error::bad_input(name, "it is a whole model, not an adapter", "Use --format gguf"));
        } else if settings.model.replace(name.clone()).is_some() {
            return Err(Error::bad_input("--model", format!("{name} is a whole model itself"), "Leave the flag out"));
        } else {
            None
        };
        let unnamed = || Error::bad_input(name, "the adapter does not name its base model", "Give it with --model");
        let mut source = ModelSource::find(settings.model.as_ref().ok_or_else(unnamed)?, storage).await?;
        let whole = request.format != ExportFormat::GgufAdapter;
        if source.origin == Origin::BuiltIn && whole {
            source = ModelSource::on_hub(&source.lasting_name, storage).await?;
        }
        let tuning = if adapter.is_some() { Tuning::Lora(settings.lora()) } else { Tuning::Nothing };
        let graph = source
            .model
            .graph(&tuning)
            .map_err(|error| Error::bad_input(name, error, "Check that the adapter was made for this model"))?;
        let weights = adapter.map(|adapter| Stored::adapter(adapter.weights, &graph, name)).transpose()?;
        let files = if whole { source.tokenizer_files(&settings, storage).await? } else { None };
        let tokenizer = files.as_ref().map(Tokenizer::new).transpose()?.zip(files);
        let adapter = weights.map(|weights| (settings.lora(), weights));
        Ok(Self { source, graph, adapter, tokenizer, tokenizer_name: settings.tokenizer })
    }

    /// Downloads the base's weights if need be, and checks their headers.
    pub async fn open_base(&self) -> Result<Stored> {
        let folder = &*self.source.folder;
        let base = Stored::base(Checkpoint::open(folder).await?, &self.graph, self.source.model.tied, &folder.name())?;
        base.check_tie().await?;
        Ok(base)
    }

    /// Whether the head has a table of its own.
    pub fn is_untied(&self) -> bool {
        self.graph.head.table != self.graph.embedding.table
    }
}

async fn holds_adapter(name: &str, storage: &dyn Storage) -> Result<bool> {
    let advice = "Give the --out of a finished run, a PEFT adapter or a model";
    let folder = match storage.locate(name) {
        Some(Located { folder, file: None, .. }) => folder,
        Some(_) => return Err(Error::bad_input(name, "it is a file, not a folder", advice)),
        None if is_hub_id(name) => storage.hub(name),
        None if built_ins().iter().any(|size| size.name.eq_ignore_ascii_case(name)) => return Ok(false),
        None => return Err(Error::bad_input(name, "there is no such folder", advice)),
    };
    if folder.open("adapter_config.json").await?.is_some() {
        return Ok(true);
    }
    if folder.open("config.json").await?.is_none() && folder.open("run.json").await?.is_some() {
        return Err(Error::bad_input(name, "this run has saved no result yet", "Finish it with `train --resume`"));
    }
    Ok(false)
}

/// Takes the adapter's shape and base into `settings`, with the tokenizer of its run even if `--model` moves the base.
fn take_over(adapter: &AdapterSource, name: &str, settings: &mut Settings, events: &Events) -> Result<()> {
    adapter.settle(settings)?;
    let Some(run) = &adapter.trained_with else { return Ok(()) };
    if run.random_weights {
        let cause = "this adapter was trained with --random-weights, so no file holds its base";
        return Err(Error::bad_input(name, cause, "Train with --method full to get a model that can be exported"));
    }
    settings.tokenizer = settings.tokenizer.take().or(run.tokenizer.clone());
    if let Some(quantize) = run.quantize.filter(|&quantize| quantize != Quantize::None) {
        events.note(format!(
            "This adapter was trained on a base stored as {quantize}. The export is for the original weights, since \
             quantising them again could erase the tuning; its loss will differ a little from the run's."
        ));
    }
    Ok(())
}
