//! A script's arguments as willfit's settings, with a list of those that have none.

use std::str::FromStr;

use regex::regex;
use willfit_job::{Method, Optimizer, Quantize, Schedule, Settings};
use willfit_ops::DType;

use crate::job::Job;
use crate::job::keys::Keys;

/// Reads the arguments, and keeps the names of those that are given but cannot be carried.
struct Reader<'a> {
    keys: Keys<'a>,
    lost: &'a mut Vec<String>,
}

impl Reader<'_> {
    /// The default is for an argument that is not mentioned.
    fn number<T: FromStr>(&mut self, names: &[&str], default: Option<T>) -> Option<T> {
        let Some(name) = names.iter().find(|name| self.keys.source(name).is_some()) else { return default };
        let number = self.keys.number(names);
        if number.is_none() && self.keys.is_set(name) {
            self.lost.push(format!("{name}, whose value the text does not give"));
        }
        number
    }

    fn choice<T>(&mut self, name: &str, default: Option<T>, read: fn(&str) -> Option<T>) -> Option<T> {
        let Some(word) = self.keys.choice(name) else { return default };
        let chosen = read(&word);
        self.lost.extend(chosen.is_none().then(|| format!("{name} {word}, which willfit does not have")));
        chosen
    }
}

pub(super) fn settings(job: &mut Job, keys: Keys) {
    let (settings, mut reader) = (&mut job.settings, Reader { keys, lost: &mut job.not_carried });
    let loaded = regex!(r#"ForCausalLM\.from_pretrained\(\s*["']([^"']+)"#).captures(keys.0);
    let loaded = loaded.map(|found| found[1].to_owned());
    settings.model = keys.text(&["model_name_or_path", "model_name", "model_id", "base_model"]).or(loaded);
    optimizer(settings, &mut reader);
    let is_adapted = keys.source("lora_r").or(keys.source("lora_rank")).is_some()
        || keys.number::<u32>(&["r"]).is_some()
        || regex!(r"(?i)peft|lora").is_match(keys.0)
        || job.habits.quantised.is_some();
    if is_adapted {
        settings.quantize =
            job.habits.quantised.map(|dtype| if dtype == DType::Nf4 { Quantize::Nf4 } else { Quantize::Int8 });
        job.caveats.extend(adapter(settings, &mut reader));
    } else if job.knows_rows || keys.source("per_device_train_batch_size").is_some() {
        settings.method = Some(Method::Full);
    }
    data(job, keys);
    let lost = ["packing", "neftune_noise_alpha", "label_smoothing_factor"].into_iter().filter(|key| keys.is_set(key));
    job.not_carried.extend(lost.map(str::to_owned));
}

fn optimizer(settings: &mut Settings, reader: &mut Reader) {
    // Where the whole call shows, an argument that it lacks has that library's default, which is not willfit's.
    let default_lr = [("SFTConfig", 2e-5), ("TrainingArguments", 5e-5)];
    let default_lr = default_lr.into_iter().find_map(|(call, lr)| reader.keys.has_whole_call(call).then_some(lr));
    let is_whole = default_lr.is_some();
    settings.lr = reader.number(&["learning_rate"], default_lr);
    let steps = reader.number::<i64>(&["max_steps"], None);
    settings.steps = steps.and_then(|steps| steps.try_into().ok()).filter(|&steps| steps > 0);
    settings.epochs = reader.number(&["num_train_epochs"], None).filter(|_| settings.steps.is_none());
    // transformers 5 takes a share as `warmup_steps` too.
    let warmup = reader.number(&["warmup_steps"], is_whole.then_some(0.0));
    let share = reader.number(&["warmup_ratio"], None).filter(|&share| share > 0.0);
    match warmup.filter(|&steps| steps > 0.0).or(share).or(warmup) {
        Some(share) if share > 0.0 && share < 1.0 => settings.warmup_share = Some(share),
        steps => settings.warmup = steps.map(|steps: f64| steps as u32),
    }
    settings.weight_decay = reader.number(&["weight_decay"], None);
    settings.clip = reader.number(&["max_grad_norm"], None);
    settings.seed = reader.number(&["seed"], None);
    settings.schedule = reader.choice("lr_scheduler_type", is_whole.then_some(Schedule::Linear), |word| match word {
        "cosine" => Some(Schedule::Cosine),
        "linear" => Some(Schedule::Linear),
        "constant" | "constant_with_warmup" => Some(Schedule::Constant),
        _ => None,
    });
    let chosen = reader.choice("optim", None, |word| match word {
        "sgd" => Some(Optimizer::Sgd),
        _ if word.contains("adamw") && word.contains("8bit") => Some(Optimizer::AdamW8Bit),
        _ => {
            regex!(r"^(?:paged_)?adamw(?:_torch|_hf|_apex|_32bit|_fused)*$").is_match(word).then_some(Optimizer::AdamW)
        }
    });
    settings.optimizer = chosen.filter(|&chosen| chosen != Optimizer::AdamW);
    if chosen != Some(Optimizer::Sgd) {
        let mut unusual = |name, usual: f64| reader.number(&[name], None).filter(|&value| value != usual);
        (settings.beta1, settings.beta2) = (unusual("adam_beta1", 0.9), unusual("adam_beta2", 0.999));
        settings.epsilon = unusual("adam_epsilon", 1e-8);
    }
}

/// Returns what is left in doubt.
fn adapter(settings: &mut Settings, reader: &mut Reader) -> Option<String> {
    let keys = reader.keys;
    let (rank, alpha, dropout) = match (keys.has_whole_call("LoraConfig"), keys.0.contains("--use_peft")) {
        (true, _) => (Some(8), Some(8.0), None),
        (_, true) => (Some(16), Some(32.0), Some(0.05)),
        _ => (None, None, None),
    };
    // A traceback has other things called `r`.
    let names = ["lora_r", "lora_rank", "r"];
    settings.rank = reader.number(if rank.is_some() { &names } else { &names[..2] }, rank).or(keys.number(&["r"]));
    settings.alpha = reader.number(&["lora_alpha"], alpha);
    settings.lora_dropout = reader.number(&["lora_dropout"], dropout);
    (settings.dora, settings.rslora) = (keys.is_on("use_dora"), keys.is_on("use_rslora"));
    let tables = keys.words("modules_to_save").unwrap_or_default();
    (settings.train_embeddings, settings.train_head) = (tables.contains(&"embed_tokens"), tables.contains(&"lm_head"));
    let Some(named) = ["lora_target_modules", "target_modules", "lora_target"].iter().find_map(|key| keys.words(key))
    else {
        // PEFT's own choice for all these families.
        settings.targets = settings.rank.iter().flat_map(|_| ["q_proj", "v_proj"]).map(str::to_owned).collect();
        return None;
    };
    settings.targets = named.iter().filter(|word| word.ends_with("_proj")).map(|&word| word.to_owned()).collect();
    let is_known = !settings.targets.is_empty() || named.iter().any(|word| ["all", "all-linear"].contains(word));
    (!is_known).then(|| "Which modules are adapted? Give --targets; all are assumed.".to_owned())
}

fn data(job: &mut Job, keys: Keys) {
    // A list, or a table of splits.
    let files = keys.source("data_files").filter(|source| source.starts_with(['[', '{']));
    let files = files.and_then(|files| if files.starts_with('{') { Keys(files).source("train") } else { Some(files) });
    let quoted = regex!(r#"["']([^"']+)["']"#).captures_iter(files.unwrap_or_default());
    job.settings.data = quoted.map(|found| found[1].to_owned()).collect();
    if job.settings.data.is_empty() {
        let mut named = keys.text(&["data_files", "train_file", "dataset_name"]);
        let is_on_hub = |name: &mut String| regex!(r"^[\w-]+/[\w-]+(?:\.[0-9][\w-]*)*$").is_match(name);
        job.hub_data = named.take_if(|name| keys.source("dataset_name").is_some() && is_on_hub(name));
        job.settings.data.extend(named);
    }
}
