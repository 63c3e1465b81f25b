//! What the other trainer was asked to do: from its config, from what its log lets slip, and from the flags.

mod files;
mod keys;
mod names;
mod openpi;
mod presets;
mod scope;
mod trainer;
mod transformers;
mod yaml;

pub(crate) use names::is_quantised_copy;
use regex::regex;
pub use trainer::Trainer;
use willfit_graph::{ALL_LINEAR, Lora, Tuning};
use willfit_job::{Method, Optimizer, Precision, Quantize, Recompute, Settings};
use willfit_models::{Model, built_in};
use willfit_ops::DType;

use crate::estimate::{Habits, Loss};
use crate::log::{Log, plain};
use crate::{Error, Family, Question};

/// What is known of the rows' length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    Unknown,
    /// Rows keep their own length, up to this.
    Limit,
    /// Rows are packed or padded to it.
    Exact,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub trainer: Trainer,
    /// Nothing names the trainer, so its habits are a guess.
    pub trainer_is_assumed: bool,
    /// Its settings were found, and are not only its defaults.
    pub has_config: bool,
    pub habits: Habits,
    pub knows_rows: bool,
    pub knows_dtype: bool,
    pub length: Length,
    pub cards: u32,
    /// Whose gradients add up to one step.
    pub passes: u32,
    /// The share of the card that XLA takes.
    pub pool_share: f64,
    /// The built-in size of the model that `settings` name.
    pub size: Option<&'static str>,
    /// What makes its memory unlike that of any trainer whose habits are known.
    pub unmodelled: Option<&'static str>,
    /// What it does, if not supervised training.
    pub other_task: Option<&'static str>,
    /// willfit's, for the same job.
    pub settings: Settings,
    /// A data set on the hub, which willfit reads only once it is downloaded.
    pub hub_data: Option<String>,
    pub not_carried: Vec<String>,
    /// What was taken for granted, as questions.
    pub caveats: Vec<String>,
}

impl Job {
    fn new(trainer: Trainer, habits: Habits) -> Self {
        Self {
            trainer,
            trainer_is_assumed: false,
            has_config: false,
            habits,
            knows_rows: false,
            knows_dtype: true,
            length: Length::Unknown,
            cards: 1,
            passes: 1,
            hub_data: None,
            pool_share: 0.75,
            size: None,
            unmodelled: None,
            other_task: None,
            settings: Settings::default(),
            not_carried: Vec::new(),
            caveats: Vec::new(),
        }
    }

    pub fn read(log: &Log, question: &Question, is_policy: bool) -> Result<Self, Error> {
        let config = question.config.map(plain).filter(|config| !config.trim().is_empty());
        let text = format!("{}\n{}", config.as_deref().unwrap_or_default(), log.excerpt);
        let (flags, file) = (question.flags, files::find(config.as_deref(), &log.excerpt)?);
        let openpi = if log.message.family == Family::Xla { Trainer::OpenpiJax } else { Trainer::OpenpiPytorch };
        let marks = [
            (openpi, regex!(r"openpi|TrainConfig\(\s*(?:#|name=)|\bpi05?_[a-z]|Pi0(?:FAST)?Config")),
            (Trainer::Torchtune, regex!(r"torchtune|tune run")),
            (Trainer::MistralFinetune, regex!(r"mistral.finetune|model_id_or_path")),
            (Trainer::Transformers, regex!(r"transformers|[Uu]nsloth|\bpeft\b|\btrl\b|per_device_train|LoraConfig")),
        ];
        let named = marks.iter().find(|(_, mark)| mark.is_match(&text)).map(|(trainer, _)| *trainer);
        let named = question.trainer.or(file.as_ref().map(files::trainer)).or(named);
        let trainer = named.unwrap_or(if is_policy { openpi } else { Trainer::Transformers });
        let mut job = match trainer {
            Trainer::Transformers => transformers::read(config.as_deref().unwrap_or_default(), &log.excerpt),
            Trainer::OpenpiJax | Trainer::OpenpiPytorch => openpi::read(trainer, &text, flags),
            _ => files::read(trainer, file.filter(|file| files::trainer(file) == trainer), &text),
        };
        if config.is_some() && !job.has_config {
            return Err(Error::Config(format!("it holds no settings of {trainer}")));
        }
        job.trainer_is_assumed = named.is_none();
        job.check_scope(&text, question.trainer.is_some());
        // Only CUDA, its kin and the CPU have kernels that never make the scores.
        job.habits.whole_scores |= !matches!(log.message.family, Family::Pytorch | Family::PytorchCpu);
        job.habits.on_cpu = log.message.family == Family::PytorchCpu;
        let named = names::size_in(job.settings.model.as_deref().unwrap_or(&text));
        if let Some(named) = named.filter(|_| job.size.is_none()) {
            job.size = Some(named.size);
            if named.is_twin && job.settings.model.is_none() && flags.model.is_none() {
                let size = named.size;
                job.caveats
                    .push(format!("Which release? Give --model; {size} stands in, since it has the same layers."));
            }
        }
        job.obey(flags);
        Ok(job)
    }

    /// Over all passes and cards.
    pub fn step_rows(&self) -> u32 {
        self.habits.rows.saturating_mul(self.passes).saturating_mul(self.cards)
    }

    /// Takes a policy's sizes from the settings, and the text's length from the policy.
    pub fn settle(&mut self, mut model: Model) -> Model {
        if let Some(policy) = &mut model.policy {
            policy.horizon = self.settings.horizon.unwrap_or(policy.horizon).clamp(1, 1 << 12);
            policy.action_dim = self.settings.action_dim.unwrap_or(policy.action_dim).clamp(1, 1 << 12);
            self.habits.tokens = self.settings.max_length.unwrap_or(policy.text_tokens);
            self.length = Length::Exact;
        }
        model
    }

    /// What else the job may be, where the text is silent on the type or on what is trained.
    pub fn alternatives(&self) -> Vec<Self> {
        let wide = |job: &Self| {
            let mut job = job.clone();
            (job.habits.frozen, job.habits.trained) = (DType::F32, DType::F32);
            job.caveats.push(
                "Was the model loaded in f32? The request's size suggests so; if not, give --precision mixed."
                    .to_owned(),
            );
            job
        };
        let mut jobs = Vec::new();
        if !self.has_config
            && !self.trainer.is_openpi()
            && self.settings.method.is_none()
            && self.habits.quantised.is_none()
        {
            let mut full = self.clone();
            (full.habits.tuning, full.settings.method) = (Tuning::Full, Some(Method::Full));
            full.caveats.push(
                "Is every weight trained? The request's size suggests so; if not, give --method lora.".to_owned(),
            );
            jobs.push(full);
        }
        if !self.knows_dtype {
            jobs.extend([self].into_iter().chain(&jobs).map(wide).collect::<Vec<_>>());
        }
        jobs
    }

    pub fn as_openpi_pytorch(&self) -> Self {
        let habits = Habits { rows: self.habits.rows, tokens: self.habits.tokens, ..openpi::pytorch(keys::Keys("")) };
        Self { trainer: Trainer::OpenpiPytorch, habits, ..self.clone() }
    }

    pub fn as_openpi_jax(&self) -> Self {
        if self.trainer == Trainer::OpenpiJax {
            return self.clone();
        }
        let mut job = openpi::read(Trainer::OpenpiJax, "", &self.settings);
        job.obey(&self.settings);
        (job.trainer_is_assumed, job.habits.tokens) = (self.trainer_is_assumed, self.habits.tokens);
        if self.trainer == Trainer::OpenpiPytorch {
            (job.cards, job.habits.rows, job.pool_share) = (self.cards, self.habits.rows, 0.9);
        }
        job
    }

    /// The flags describe the other trainer's job too, and have the last word.
    fn obey(&mut self, flags: &Settings) {
        let (habits, settings) = (&mut self.habits, &mut self.settings);
        if flags.method == Some(Method::Full) {
            settings.forget_adapter();
            habits.quantised = None;
        } else if flags.rank.is_some() {
            settings.method = Some(Method::Lora);
        }
        if let Some(model) = &flags.model {
            self.size = built_in(model).map(|size| size.name).or_else(|| Some(names::size_in(model)?.size));
        }
        *settings = settings.overridden_by(flags);
        if let Some(cards) = settings.gpus.take() {
            self.cards = cards.max(1);
            habits.shards =
                if matches!(self.trainer, Trainer::Transformers | Trainer::OpenpiPytorch) { 1 } else { self.cards };
        }
        if self.trainer.is_openpi() {
            habits.rows = settings.batch.unwrap_or(1).div_ceil(self.cards).max(1);
        } else {
            habits.tuning = tuning(settings);
            habits.rows = flags.batch.unwrap_or(habits.rows).max(1);
        }
        self.knows_rows |= flags.batch.is_some();
        self.knows_dtype |= flags.precision.is_some();
        if let Some(tokens) = flags.max_length {
            habits.tokens = tokens;
            self.length = if self.length == Length::Unknown { Length::Limit } else { self.length };
        }
        match flags.quantize {
            Some(Quantize::Nf4) => habits.quantised = Some(DType::Nf4),
            Some(Quantize::Int8) => habits.quantised = Some(DType::Int8),
            Some(Quantize::None) => habits.quantised = None,
            _ => {}
        }
        if flags.precision == Some(Precision::F32) {
            (habits.frozen, habits.trained, habits.adapter, habits.autocast) =
                (DType::F32, DType::F32, DType::F32, None);
        }
        habits.recomputes = flags.recompute.map_or(habits.recomputes, |recompute| recompute != Recompute::None);
        habits.ema = self.trainer != Trainer::OpenpiPytorch && settings.ema.is_some_and(|decay| decay > 0.0);
        habits.optimizer = match settings.optimizer {
            Some(Optimizer::AdamW8Bit) => willfit_graph::Optimizer::AdamW8,
            Some(Optimizer::Sgd) => willfit_graph::Optimizer::Sgd,
            _ => willfit_graph::Optimizer::AdamW,
        };
        if let Loss::Chunks(chunks) | Loss::LinearChunks(chunks) = &mut habits.loss {
            *chunks = (*chunks).clamp(1, 256);
        }
        if !self.trainer.is_openpi() && self.knows_rows && flags.batch.or(flags.gpus).is_some() {
            self.settings.batch = Some(self.step_rows());
        }
    }
}

/// The adapter as far as it changes memory.
pub(crate) fn lora(rank: u32) -> Lora {
    Lora { rank, alpha: rank.into(), targets: vec![ALL_LINEAR.to_owned()], ..Lora::default() }
}

fn tuning(settings: &Settings) -> Tuning {
    if settings.method == Some(Method::Full) {
        return Tuning::Full;
    }
    let plain = lora(settings.rank.unwrap_or(16));
    let tables = [(settings.train_embeddings, "embed_tokens"), (settings.train_head, "lm_head")];
    Tuning::Lora(Lora {
        targets: if settings.targets.is_empty() { plain.targets.clone() } else { settings.targets.clone() },
        dropout: settings.lora_dropout.unwrap_or_default(),
        dora: settings.dora,
        tables: tables.into_iter().filter(|(trained, _)| *trained).map(|(_, table)| table.to_owned()).collect(),
        ..plain
    })
}

/// The cards that a launcher was told to use.
fn launched_cards(text: &str) -> u32 {
    keys::Keys(text).number(&["nproc_per_node", "num_processes", "world_size"]).unwrap_or(1).clamp(1, 4096)
}
