//! transformers with PEFT or TRL, from a script, a command line or printed `TrainingArguments`.

mod carry;
mod source;

use regex::regex;
use willfit_ops::DType;

use super::keys::Keys;
use super::{Job, Length, Trainer, launched_cards};
use crate::estimate::{Habits, Loss, Update};

pub(super) fn read(config: &str, log: &str) -> Job {
    let (source, text) = (source::gather(config, log), &format!("{config}\n{log}"));
    let keys = Keys(&source);
    let is_on = |key| keys.is_on(key);
    let word = |names: &[&str]| names.iter().find_map(|key| keys.source(key)).unwrap_or_default().to_lowercase();
    let dtype = word(&["torch_dtype", "dtype"]);
    let knows_dtype = dtype.contains("float") || dtype.contains("auto");
    let dtype = if dtype.contains("float32") { DType::F32 } else { DType::Bf16 };
    let accumulation = keys
        .number(&["gradient_accumulation_steps", "Accumulation steps", "accumulation steps"])
        .unwrap_or(1u32)
        .max(1);
    let printed_rows = || regex!(r"[Bb]atch size per device = ([0-9]+)").captures(text)?[1].parse().ok();
    let is_sft = keys.has_whole_call("SFTConfig");
    let is_whole = is_sft || keys.has_whole_call("TrainingArguments");
    let number = |names: &[&str], default: Option<u32>| {
        keys.number(names).or(default.filter(|_| names.iter().all(|name| keys.source(name).is_none())))
    };
    let rows = printed_rows().or(number(&["per_device_train_batch_size"], is_whole.then_some(8)));
    let rows = rows.filter(|&rows| rows > 0);
    let limits = ["max_seq_length", "max_seq_len", "max_length", "cutoff_len", "block_size"];
    let limit = number(&limits, is_sft.then_some(1024)).filter(|&tokens| tokens > 1);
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

    (job.passes, job.settings.max_length) = (accumulation, limit);
    job.settings.batch = rows.map(|_| job.step_rows());
    carry::settings(&mut job, keys);
    job.has_config = job.settings != Default::default();

    let is_sharded = keys.is_set("fsdp") || regex!(r"distributed[/\\]fsdp").is_match(text);
    job.unmodelled =
        keys.is_set("deepspeed").then_some("DeepSpeed").or(is_sharded.then_some("FSDP under transformers"));
    if job.has_config {
        job.not_carried.push("whatever else the script does: only its usual arguments were read".to_owned());
    }
    job
}
