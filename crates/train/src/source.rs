//! Finds the model, its tokenizer and an adapter from their names.

mod record;

pub(crate) use record::RunRecord;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use record::{BEST, LAST_GOOD};
use serde_json::Value;
use willfit_data::{Tokenizer, TokenizerFiles};
use willfit_formats::{AdapterConfig, Checkpoint, Folder, parse_json, read_whole};
use willfit_models::{Model, built_ins};

use crate::error::did_you_mean;
use crate::event::Events;
use crate::storage::{Located, Storage, is_hub_id};
use crate::{Error, ErrorKind, Quantize, Result, Settings};

const CONFIG_BYTES: u64 = 16 << 20;
const TOKENIZER_BYTES: u64 = 256 << 20;

pub(crate) struct ModelSource {
    /// A hub id or a path that finds it again.
    pub lasting_name: String,
    pub folder: Box<dyn Folder>,
    pub origin: Origin,
    pub config: Value,
    pub model: Model,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Local,
    Hub,
    /// The config is willfit's own, and the hub has not been asked yet.
    BuiltIn,
}

impl ModelSource {
    /// Reads nothing but the config.
    pub async fn find(name: &str, storage: &dyn Storage) -> Result<Self> {
        if let Some(Located { folder, file, lasting_path }) = storage.locate(name) {
            if let Some(file) = file.as_ref().filter(|file| !file.ends_with(".json")) {
                let next_step = "Give the folder that holds config.json and the safetensors weights";
                return Err(Error::bad_input(name, format!("{file} is neither a folder nor a config"), next_step));
            }
            return Self::read(lasting_path, folder, file.as_deref().unwrap_or("config.json"), Origin::Local).await;
        }
        let sizes = built_ins();
        if let Some(size) = sizes.iter().find(|size| size.name.eq_ignore_ascii_case(name)) {
            let (config, folder) = (size.config.clone(), storage.hub(size.hub_id));
            let model = parse(size.name, &config)?;
            return Ok(Self { lasting_name: size.hub_id.to_owned(), folder, origin: Origin::BuiltIn, config, model });
        }
        if is_hub_id(name) {
            return Self::on_hub(name, storage).await;
        }
        let names: Vec<_> = sizes.iter().map(|size| size.name).collect();
        let next_step = did_you_mean(name, names.iter().copied())
            .unwrap_or(format!("Check the path, or give a hub id (owner/name) or one of {}", names.join(", ")));
        Err(Error::bad_input(format!("--model {name}"), "there is no such folder or built-in size", next_step))
    }

    pub async fn on_hub(id: &str, storage: &dyn Storage) -> Result<Self> {
        Self::read(id.to_owned(), storage.hub(id), "config.json", Origin::Hub).await
    }

    async fn read(lasting_name: String, folder: Box<dyn Folder>, file: &str, origin: Origin) -> Result<Self> {
        let Some(bytes) = read_whole(&*folder, file, CONFIG_BYTES).await? else {
            let files = folder.list().await;
            let next_step = if files.iter().any(|file| file == "adapter_config.json") {
                "It holds an adapter: give it as --adapter"
            } else if files.iter().any(|file| file.ends_with(".gguf")) {
                "GGUF files cannot be trained: give the model that they were made from"
            } else {
                if origin == Origin::Local {
                    RunRecord::refuse_unsaved(&*folder).await?;
                }
                "Give a model in the layout of transformers: config.json beside safetensors weights"
            };
            return Err(Error::bad_input(folder.name(), format!("there is no {file}"), next_step));
        };
        let place = format!("{}/{file}", folder.name());
        let config = parse_json(&place, &bytes)?;
        Ok(Self { model: parse(&place, &config)?, lasting_name, folder, origin, config })
    }

    /// Warns if these weights, or the adapter's, are of an unfinished run, or were trained with another template.
    pub async fn warn_of_runs(&self, adapter: Option<&AdapterSource>, tokenizer: Option<&Tokenizer>, events: &Events) {
        let own = if self.origin == Origin::Local { RunRecord::read(&*self.folder).await } else { None };
        if let Some(record) = &own {
            record.warn_if_unfinished(&*self.folder, events).await;
        }
        if let Some(AdapterSource { record: Some(record), folder, .. }) = adapter {
            record.warn_if_unfinished(&**folder, events).await;
        }
        if let Some(latest) = adapter.map_or(&own, |adapter| &adapter.record) {
            latest.warn_if_other_template(tokenizer, events);
        }
    }

    /// From `--tokenizer`, else from beside the model. `None` when the model has none.
    pub async fn tokenizer_files(&self, settings: &Settings, storage: &dyn Storage) -> Result<Option<TokenizerFiles>> {
        let Some(name) = &settings.tokenizer else { return tokenizer_files(&*self.folder, "tokenizer.json").await };
        let place = format!("--tokenizer {name}");
        let (folder, file) = match storage.locate(name) {
            Some(Located { folder, file, .. }) => (folder, file),
            None if is_hub_id(name) => (storage.hub(name), None),
            None => return Err(Error::bad_input(place, "there is no such file or folder", "Check the path")),
        };
        let files = tokenizer_files(&*folder, file.as_deref().unwrap_or("tokenizer.json")).await?;
        let missing = || Error::bad_input(place, "there is no tokenizer.json", "Give a folder or hub id that has one");
        files.map(Some).ok_or_else(missing)
    }
}

fn parse(place: &str, config: &Value) -> Result<Model> {
    Model::from_config(config).map_err(|error| Error::new(ErrorKind::BadInput, format!("{place}: {error}.")))
}

async fn tokenizer_files(folder: &dyn Folder, file: &str) -> Result<Option<TokenizerFiles>> {
    let Some(tokenizer) = read_whole(folder, file, TOKENIZER_BYTES).await? else { return Ok(None) };
    Ok(Some(TokenizerFiles {
        origin: folder.name(),
        name: file.to_owned(),
        tokenizer,
        tokenizer_config: read_whole(folder, "tokenizer_config.json", CONFIG_BYTES).await?,
        special_tokens_map: read_whole(folder, "special_tokens_map.json", CONFIG_BYTES).await?,
        chat_template: read_whole(folder, "chat_template.jinja", CONFIG_BYTES).await?,
        generation_config: read_whole(folder, "generation_config.json", CONFIG_BYTES).await?,
    }))
}

pub(crate) struct AdapterSource {
    pub config: AdapterConfig,
    pub weights: Checkpoint,
    /// The settings of the willfit run that made it, if one did.
    pub trained_with: Option<Settings>,
    pub record: Option<RunRecord>,
    folder: Box<dyn Folder>,
    /// The paths that it names and that lead nowhere now.
    gone: Vec<String>,
}

impl AdapterSource {
    pub async fn find(name: &str, storage: &dyn Storage) -> Result<Self> {
        let place = format!("--adapter {name}");
        let folder = match storage.locate(name) {
            Some(Located { folder, file: None, .. }) => folder,
            None if is_hub_id(name) => storage.hub(name),
            _ => return Err(Error::bad_input(place, "there is no such folder", "Give the --out of a finished run")),
        };
        let Some(bytes) = read_whole(&*folder, "adapter_config.json", CONFIG_BYTES).await? else {
            let next_step = if folder.open("config.json").await?.is_some() {
                "It holds a whole model: give it as --model"
            } else {
                RunRecord::refuse_unsaved(&*folder).await?;
                "Give the --out of a finished LoRA run, or a folder that PEFT saved"
            };
            return Err(Error::bad_input(place, "there is no adapter_config.json", next_step));
        };
        let config = AdapterConfig::parse(&format!("{}/adapter_config.json", folder.name()), &bytes)?;
        let weights = Checkpoint::open_file(&*folder, "adapter_model.safetensors").await?;
        let record = read_whole(&*folder, "run.json", CONFIG_BYTES).await?;
        // Another program's run.json says nothing about the base.
        let record = record.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let trained_with: Option<Settings> =
            record.and_then(|record| serde_json::from_value(record.get("settings")?.clone()).ok());
        let is_gone = |name: &&String| {
            let is_built_in = built_ins().iter().any(|size| size.name.eq_ignore_ascii_case(name));
            !is_built_in && !is_hub_id(name) && storage.locate(name).is_none()
        };
        let named = trained_with.iter().flat_map(|run| [&run.model, &run.tokenizer]).chain([&config.base_model]);
        let gone = named.flatten().filter(is_gone).cloned().collect();
        Ok(Self { config, weights, trained_with, record: RunRecord::read(&*folder).await, folder, gone })
    }

    /// How the base was stored in the willfit run that made it.
    pub fn trained_on(&self) -> Option<Quantize> {
        self.trained_with.as_ref()?.quantize.filter(|&quantize| quantize != Quantize::None)
    }

    /// Takes the adapter's shape into the settings and, if they name no model, the base that it was trained on.
    pub fn settle(&self, settings: &mut Settings) -> Result<()> {
        let config = &self.config;
        let sorted = |mut names: Vec<String>| {
            names.sort();
            names
        };
        let targets_differ =
            !settings.targets.is_empty() && sorted(settings.targets()) != sorted(config.targets.clone());
        let clashes = [
            ("--rank", settings.rank.is_some_and(|rank| rank as usize != config.rank), config.rank.to_string()),
            ("--alpha", settings.alpha.is_some_and(|alpha| alpha != config.alpha), config.alpha.to_string()),
            ("--targets", targets_differ, config.targets.join(",")),
            ("--rslora", settings.rslora && !config.rslora, "the plain scale".to_owned()),
            ("--dora", settings.dora && !config.dora, "no magnitudes".to_owned()),
            ("--train-embeddings", settings.train_embeddings && !config.embeddings, "no embeddings".to_owned()),
            ("--train-head", settings.train_head && !config.head, "no head".to_owned()),
        ];
        if let Some((flag, _, value)) = clashes.iter().find(|(_, differs, _)| *differs) {
            return Err(Error::bad_input(flag, format!("the adapter has {value}"), "Leave the flag out"));
        }
        settings.rank = Some(config.rank.try_into().unwrap_or(u32::MAX));
        settings.alpha = Some(config.alpha);
        settings.targets.clone_from(&config.targets);
        (settings.rslora, settings.dora) = (config.rslora, config.dora);
        (settings.train_embeddings, settings.train_head) = (config.embeddings, config.head);
        settings.lora_dropout = settings.lora_dropout.or(Some(config.dropout).filter(|&share| share > 0.0));
        if settings.model.is_none() {
            settings.model.clone_from(&config.base_model);
            if let Some(run) = &self.trained_with {
                settings.quantize = settings.quantize.or(run.quantize);
                if run.random_weights {
                    (settings.model, settings.random_weights) = (run.model.clone(), true);
                    settings.seed = settings.seed.or(run.seed);
                }
            }
            self.refuse_gone(settings.model.as_ref(), "on", "--model")?;
            self.settle_tokenizer(settings)?;
        }
        Ok(())
    }

    /// If the settings name no tokenizer, takes the one that its run was given.
    pub fn settle_tokenizer(&self, settings: &mut Settings) -> Result<()> {
        if settings.tokenizer.is_some() {
            return Ok(());
        }
        settings.tokenizer = self.trained_with.as_ref().and_then(|run| run.tokenizer.clone());
        self.refuse_gone(settings.tokenizer.as_ref(), "with the tokenizer in", "--tokenizer")
    }

    fn refuse_gone(&self, path: Option<&String>, relation: &str, flag: &str) -> Result<()> {
        let Some(path) = path.filter(|path| self.gone.contains(path)) else { return Ok(()) };
        let cause = format!("the adapter was trained {relation} {path}, which is gone");
        Err(Error::bad_input(self.folder.name(), cause, format!("Give its new place with {flag}")))
    }
}

/// The names of the sizes that can be planned with no download.
pub fn built_in_models() -> Vec<&'static str> {
    built_ins().iter().map(|size| size.name).collect()
}
