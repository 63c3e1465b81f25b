//! Each trainer's own settings that save memory, in its own words.

use willfit_graph::{Optimizer, Tuning};
use willfit_ops::DType;

use crate::Trainer;
use crate::estimate::{AlsoTrained, Habits, Loss, Update};
use crate::job::{Job, lora};

/// Shorter rows than this train little.
const SHORTEST_TOKENS: u32 = 256;
/// The largest share of a card that XLA is commonly given.
pub(crate) const WIDEST_POOL: f64 = 0.95;

pub(crate) struct Change {
    pub words: String,
    pub apply: Box<dyn Fn(&mut Job)>,
}

/// One setting's values, from the mildest on.
pub(crate) type Ladder = Vec<Change>;

fn change(words: impl Into<String>, apply: impl Fn(&mut Job) + 'static) -> Change {
    Change { words: words.into(), apply: Box::new(apply) }
}

pub(crate) fn smaller_batches(job: &Job) -> Ladder {
    let (trainer, cards) = (job.trainer, job.cards);
    let smaller = powers_below(job.habits.rows, 1).map(|rows| {
        let words = match trainer {
            Trainer::Transformers => {
                format!("per_device_train_batch_size={rows} with more gradient_accumulation_steps")
            }
            Trainer::Torchtune => format!("batch_size={rows} with more gradient_accumulation_steps"),
            Trainer::MistralFinetune => format!("batch_size: {rows} with more num_microbatches"),
            Trainer::OpenpiJax | Trainer::OpenpiPytorch => format!("batch_size={}", u64::from(rows) * u64::from(cards)),
        };
        change(words, move |job| (job.habits.rows, job.habits.accumulates) = (rows, !trainer.is_openpi()))
    });
    smaller.collect()
}

fn powers_below(number: u32, least: u32) -> impl Iterator<Item = u32> {
    (0..31).rev().map(|power| 1 << power).filter(move |smaller| (least..number).contains(smaller))
}

/// Those that leave the training as it is come first.
pub(crate) fn ladders(job: &Job) -> Vec<Ladder> {
    let habits = &job.habits;
    let is_full = habits.tuning == Tuning::Full;
    let column = match job.trainer {
        Trainer::Transformers => 0,
        Trainer::Torchtune => 1,
        Trainer::MistralFinetune => 2,
        Trainer::OpenpiJax | Trainer::OpenpiPytorch => return openpi(job),
    };
    let switch = |applies: bool, names: [&str; 3], apply: fn(&mut Habits)| -> Ladder {
        let applies = applies && !names[column].is_empty();
        applies.then(|| change(names[column], move |job| apply(&mut job.habits))).into_iter().collect()
    };
    let shorter = powers_below(habits.tokens, SHORTEST_TOKENS).map(|tokens| {
        let words = [
            format!("max_length={tokens} (which cuts longer rows)"),
            format!("tokenizer.max_seq_len={tokens} (which cuts longer rows)"),
            format!("seq_len: {tokens} (which splits longer rows)"),
        ];
        change(&words[column], move |job| job.habits.tokens = tokens)
    });
    let ladders = [
        switch(
            !habits.recomputes,
            ["gradient_checkpointing=True", "enable_activation_checkpointing=True", "checkpoint: true"],
            |habits| habits.recomputes = true,
        ),
        switch(habits.whole_scores, ["attn_implementation=\"sdpa\"", "", ""], |habits| habits.whole_scores = false),
        switch(habits.loss != Loss::Fused, ["use_liger_kernel=True", "", ""], |habits| habits.loss = Loss::Fused),
        switch(
            habits.loss == Loss::Widened,
            ["", "loss=torchtune.modules.loss.CEWithChunkedOutputLoss", ""],
            |habits| habits.loss = Loss::Chunks(8),
        ),
        switch(!habits.compiled, ["", "compile=True", ""], |habits| habits.compiled = true),
        switch(habits.recomputes && !habits.offloads, ["", "enable_activation_offloading=True", ""], |habits| {
            habits.offloads = true
        }),
        switch(
            is_full && !habits.accumulates && habits.update != Update::InBackward,
            ["", "optimizer_in_bwd=True", ""],
            |habits| habits.update = Update::InBackward,
        ),
        if habits.update == Update::InBackward { Vec::new() } else { smaller_batches(job) },
        switch(
            habits.frozen == DType::F32,
            ["loading the model with dtype=torch.bfloat16", "dtype=bf16", ""],
            |habits| (habits.frozen, habits.trained) = (DType::Bf16, DType::Bf16),
        ),
        switch(
            habits.optimizer == Optimizer::AdamW,
            ["optim=\"adamw_bnb_8bit\"", "optimizer=bitsandbytes.optim.AdamW8bit", ""],
            |habits| {
                habits.optimizer = Optimizer::AdamW8;
                habits.update = if habits.update == Update::ForEach { Update::Fused } else { habits.update };
            },
        ),
        switch(is_full, ["a LoRA adapter of rank 16", "a LoRA recipe of rank 16", "lora.enable: true"], |habits| {
            habits.tuning = Tuning::Lora(lora(16))
        }),
        shorter.collect(),
        switch(
            habits.quantised != Some(DType::Nf4),
            ["load_in_4bit=True under an adapter", "a QLoRA model (quantize_base=True)", ""],
            |habits| {
                habits.quantised = Some(DType::Nf4);
                if habits.tuning == Tuning::Full {
                    habits.tuning = Tuning::Lora(lora(16));
                }
            },
        ),
    ];
    ladders.into_iter().filter(|ladder| !ladder.is_empty()).collect()
}

fn openpi(job: &Job) -> Vec<Ladder> {
    let (habits, is_jax) = (&job.habits, job.trainer == Trainer::OpenpiJax);
    let switch =
        |applies: bool, words: &str, apply: fn(&mut Job)| applies.then(|| change(words, apply)).into_iter().collect();
    let low_memory = |job: &mut Job| {
        *job = job.as_openpi_jax();
        job.habits.tuning = Tuning::Lora(lora(16));
        (job.habits.also_trained, job.habits.ema) = (AlsoTrained { vision: true, ..AlsoTrained::default() }, false);
    };
    let lora_words = "the _lora variants with their freeze_filter and ema_decay=None";
    let more_cards =
        [2, 4, 8].into_iter().filter(|&cards| is_jax && cards > habits.shards && cards >= job.cards).map(|cards| {
            change(format!("fsdp_devices={cards} on {cards} such cards"), move |job| {
                job.habits.rows = (job.habits.rows * job.cards).div_ceil(cards);
                (job.cards, job.habits.shards) = (cards, cards);
            })
        });
    let ladders: [Ladder; 8] = [
        switch(is_jax && job.pool_share < WIDEST_POOL, "XLA_PYTHON_CLIENT_MEM_FRACTION=0.95", |job| {
            job.pool_share = WIDEST_POOL
        }),
        switch(!is_jax && habits.trained == DType::F32, "pytorch_training_precision=\"bfloat16\"", |job| {
            job.habits.trained = DType::Bf16
        }),
        switch(
            !is_jax,
            &format!(
                "the JAX trainer (XLA_PYTHON_CLIENT_MEM_FRACTION=0.9 scripts/train.py), which does honour {lora_words}"
            ),
            low_memory,
        ),
        switch(habits.ema, "ema_decay=None", |job| job.habits.ema = false),
        smaller_batches(job),
        switch(is_jax && (habits.tuning == Tuning::Full || habits.also_trained.backbone), lora_words, low_memory),
        switch(
            is_jax && habits.tuning == Tuning::Full && job.size.is_some_and(|size| size != "pi0-fast"),
            "the PyTorch trainer (scripts/train_pytorch.py), whose state is in bf16 and has no EMA",
            |job| *job = job.as_openpi_pytorch(),
        ),
        more_cards.collect(),
    ];
    ladders.into_iter().filter(|ladder| !ladder.is_empty()).collect()
}
