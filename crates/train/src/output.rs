//! The files that a run leaves.

use serde_json::{Value, json};
use willfit_formats::AdapterConfig;

use crate::source::Origin;
use crate::weights::{Version, write_safetensors};
use crate::{Error, Result, Run, Task};

/// Of `run.json`.
const RECORD_VERSION: u32 = 1;
/// With `--ema` the result is the average, and the last step's weights go in this folder beside it.
pub(crate) const LATEST: &str = "without-ema/";

impl Run {
    /// Hands over the trained result: a PEFT adapter or, after a full fine-tune, a transformers model. `append` gets
    /// each file's relative path with the next piece of its contents; a file is whole before the next begins.
    pub async fn save(&mut self, mut append: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
        for (folder, version) in self.results() {
            self.save_version(version, |name, bytes| append(&format!("{folder}{name}"), bytes)).await?;
        }
        Ok(())
    }

    /// Each set of weights that the run ends with, and its folder. The first is the result proper.
    pub(crate) fn results(&self) -> Vec<(&'static str, Version)> {
        match self.inputs.settings.ema() {
            Some(_) => vec![("", Version::Average), (LATEST, Version::Latest)],
            None => vec![("", Version::Latest)],
        }
    }

    pub(crate) async fn save_version(
        &mut self,
        version: Version,
        mut append: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if self.task != Task::Train {
            return Err(Error::bad_input("saving", "this run trains nothing", "Set it up with Task::Train"));
        }
        let full = self.inputs.settings.is_full();
        let name = if full { "model.safetensors" } else { "adapter_model.safetensors" };
        write_safetensors(&self.graph, &mut self.machine, version, |bytes| append(name, bytes)).await?;
        let files = if full { self.model_files() } else { self.adapter_files() };
        files.into_iter().try_for_each(|(name, bytes)| append(name, &bytes))
    }

    /// The contents of `run.json`.
    pub fn record(&self) -> Value {
        let mut settings = self.inputs.settings.spelt_out(self.planned_steps());
        settings.resume = false;
        // So that the adapter finds them from any working directory.
        for path in [&mut settings.model, &mut settings.tokenizer].into_iter().flatten() {
            if let Some(located) = self.inputs.storage.locate(path) {
                *path = located.lasting_path;
            }
        }
        json!({
            "version": RECORD_VERSION,
            "willfit": env!("CARGO_PKG_VERSION"),
            "settings": settings.given(),
            "device": self.device.name,
            "backend": self.device.backend,
            "plan": self.plan,
            "kernels": self.kernels,
            "fingerprints": self.fingerprints,
            "steps_done": self.steps_done(),
            "finished": self.is_finished(),
            "stopped_early": self.stopped_early(),
            "best": self.best(),
            "measured_device_bytes": self.measured_device_bytes(),
        })
    }

    fn adapter_files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let settings = &self.inputs.settings;
        let config = AdapterConfig {
            // The hub's weights are not the random ones that this adapter was trained on.
            base_model: Some(self.inputs.source.lasting_name.clone())
                .filter(|_| !settings.random_weights || self.inputs.source.origin == Origin::Local),
            ..settings.adapter_config()
        };
        vec![("adapter_config.json", config.to_json().into_bytes())]
    }

    fn model_files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let mut config = self.inputs.source.config.clone();
        for key in ["dtype", "torch_dtype"] {
            config[key] = json!("float32");
        }
        let mut files = vec![("config.json", format!("{config:#}\n").into_bytes())];
        if let Some((tokenizer, original)) = self.inputs.tokenizer.as_ref().zip(self.inputs.tokenizer_files.clone()) {
            let all = [
                ("tokenizer.json", Some(original.tokenizer)),
                ("tokenizer_config.json", original.tokenizer_config),
                ("special_tokens_map.json", original.special_tokens_map),
                ("generation_config.json", original.generation_config),
                ("chat_template.jinja", Some(tokenizer.chat_template().into())),
            ];
            files.extend(all.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))));
        }
        files
    }
}
