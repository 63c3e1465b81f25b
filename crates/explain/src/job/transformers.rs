//! transformers with PEFT or TRL, from a script, a command line or printed `TrainingArguments`.

use regex::regex;
use willfit_graph::DType;
use willfit_train::{Method, Optimizer, Quantize, Schedule};

use super::keys::{Keys, uncommented};
use super::{Job, Length, Trainer, launched_cards};
use crate::estimate::{Habits, Loss, Update};

pub(super) fn read(text: &str) -> Job {
    let source = if text.lines().count() > 5 { uncommented(text, false) } else { text.to_owned() };
    let keys = Keys(&source);
    let is_on = |key| keys.switch(key) == Some(true);
    let word = |names: &[&str]| names.iter().find_map(|key| keys.source(key)).unwrap_or_default().to_lowercase();
    let dtype = word(&["torch_dtype", "dtype"]);
    let knows_dtype = dtype.contains("float") || dtype.contains("auto");
    let dtype = if dtype.contains("float32") { DType::F32 } else { DType::Bf16 };
    let accumulation = keys
        .number(&["gradient_accumulation_steps", "Accumulation steps", "accumulation steps"])
        .unwrap_or(1u32)
        .max(1);
    let printed_rows = || regex!(r"[Bb]atch size per device = ([0-9]+)").captures(text)?[1].parse().ok();
    let rows = keys.number(&["per_device_train_batch_size"]).or_else(printed_rows).filter(|&rows: &u32| rows > 0);
    let limit = keys
        .number(&["max_seq_length", "max_seq_len", "max_length", "cutoff_len", "block_size"])
        .filter(|&tokens| tokens > 1);
    let optimizer = word(&["optim"]);
    let is_4_bit =
        keys.switch("load_in_4bit").unwrap_or_else(|| regex!(r"(?i)-4bit\b|quantization_bit:? 4").is_match(&source));
    let habits = Habits {
        rows: rows.unwrap_or(1),
        tokens: limit.unwrap_or(2048),
        quantised: is_4_bit.then_some(DType::Nf4).or(is_on("load_in_8bit").then_some(DType::Int8)),
        // PEFT widens its adapters.
        adapter: DType::F32,
        autocast: (is_on("bf16") || is_on("fp16")).then_some(DType::Bf16),
        update: if regex!(r"adamw_torch\b").is_match(&optimizer) { Update::ForEach } else { Update::Fused },
        paged: optimizer.contains("paged"),
        accumulates: accumulation > 1,
        compiled: is_on("torch_compile"),
        recomputes: is_on("gradient_checkpointing")
            || is_on("use_gradient_checkpointing")
            || regex!(r"_checkpointing_enable\(|utils/checkpoint\.py").is_match(text),
        whole_scores: word(&["attn_implementation"]).contains("eager") || text.contains("eager_attention_forward"),
        loss: if is_on("use_liger_kernel") { Loss::Fused } else { Loss::Widened },
        ..Habits::eager(dtype)
    };
    let mut job = Job::new(Trainer::Transformers, habits);
    (job.knows_rows, job.knows_dtype, job.cards) = (rows.is_some(), knows_dtype, launched_cards(text));
    job.length = limit.map_or(Length::Unknown, |_| if is_on("packing") { Length::Exact } else { Length::Limit });
    if job.habits.quantised.is_some() && source.contains("prepare_model_for_kbit_training") {
        (job.habits.frozen, job.habits.recomputes) = (DType::F32, true);
    }

    let settings = &mut job.settings;
    let loaded =
        regex!(r#"ForCausalLM\.from_pretrained\(\s*["']([^"']+)"#).captures(&source).map(|found| found[1].to_owned());
    settings.model = keys.text(&["model_name_or_path", "model_name", "model_id", "base_model"]).or(loaded);
    settings.data.extend(keys.text(&["data_files", "train_file", "dataset_name"]));
    settings.batch = rows.map(|rows| rows.saturating_mul(accumulation).saturating_mul(job.cards));
    settings.max_length = limit;
    settings.lr = keys.number(&["learning_rate"]);
    settings.steps = keys.number(&["max_steps"]);
    settings.epochs = keys.number(&["num_train_epochs"]).filter(|_| settings.steps.is_none());
    settings.warmup = keys.number(&["warmup_steps"]);
    settings.weight_decay = keys.number(&["weight_decay"]);
    settings.clip = keys.number(&["max_grad_norm"]);
    settings.seed = keys.number(&["seed"]);
    let schedule = word(&["lr_scheduler_type"]);
    settings.schedule = [Schedule::Cosine, Schedule::Linear, Schedule::Constant]
        .into_iter()
        .find(|known| schedule.contains(&known.to_string()));
    settings.optimizer = [("8bit", Optimizer::AdamW8Bit), ("sgd", Optimizer::Sgd)]
        .into_iter()
        .find(|(word, _)| optimizer.contains(word))
        .map(|(_, optimizer)| optimizer);
    settings.rank = keys.number(&["lora_r", "lora_rank", "r"]);
    let has_adapter =
        settings.rank.is_some() || regex!(r"(?i)peft|lora").is_match(&source) || job.habits.quantised.is_some();
    if has_adapter {
        settings.alpha = keys.number(&["lora_alpha"]);
        settings.lora_dropout = keys.number(&["lora_dropout"]);
        (settings.dora, settings.rslora) = (is_on("use_dora"), is_on("use_rslora"));
        settings.quantize =
            job.habits.quantised.map(|dtype| if dtype == DType::Nf4 { Quantize::Nf4 } else { Quantize::Int8 });
        let named =
            ["lora_target_modules", "target_modules", "lora_target"].into_iter().find_map(|key| keys.words(key));
        let projections = named.iter().flatten().filter(|word| word.ends_with("_proj"));
        settings.targets = projections.map(|&word| word.to_owned()).collect();
        match named {
            // PEFT's own choice for all these families.
            None if settings.rank.is_some() => settings.targets = vec!["q_proj".to_owned(), "v_proj".to_owned()],
            Some(words)
                if settings.targets.is_empty() && !words.iter().any(|word| ["all", "all-linear"].contains(word)) =>
            {
                job.doubts.push("Which modules are adapted? Give --targets; all are assumed.".to_owned());
            }
            _ => {}
        }
        let tables = keys.words("modules_to_save").unwrap_or_default();
        (settings.train_embeddings, settings.train_head) =
            (tables.contains(&"embed_tokens"), tables.contains(&"lm_head"));
    } else if keys.source("per_device_train_batch_size").is_some() {
        settings.method = Some(Method::Full);
    }
    job.has_config = *settings != Default::default();

    let is_set = |key| {
        keys.source(key).is_some_and(|value| !regex!(r#"(?i)^(?:none|null|false|\[\]|0\.?0*|''|"")?$"#).is_match(value))
    };
    let is_sharded = is_set("fsdp") || regex!(r"distributed[/\\]fsdp").is_match(text);
    job.unmodelled = is_set("deepspeed").then_some("DeepSpeed").or(is_sharded.then_some("FSDP under transformers"));
    let lost = ["packing", "warmup_ratio", "neftune_noise_alpha", "label_smoothing_factor"]
        .into_iter()
        .filter(|key| is_set(key));
    job.not_carried.extend(lost.map(str::to_owned));
    if job.has_config {
        job.not_carried.push("whatever else the script does: only its usual arguments were read".to_owned());
    }
    job
}
