//! Jobs whose memory the known habits do not describe. A wrong estimate would be worse than none.

use regex::regex;

use super::{Job, Trainer};

/// As a traceback, a script or a config names it. Supervised training is all that willfit does.
fn other_task(text: &str) -> Option<&'static str> {
    let tasks = [
        (
            "preference or reinforcement learning",
            regex!(
                r"\b(?:DPO|ORPO|KTO|CPO|GRPO|PPO|RLOO|Reward)(?:Trainer|Config)\(|\b(?:dpo|orpo|kto|cpo|grpo|ppo|rloo|reward)_trainer\.py|_dpo_(?:single|distr)|\bppo_full|torchtune\.rlhf|stage:? (?:dpo|kto|ppo|rm)\b"
            ),
        ),
        ("distillation", regex!(r"knowledge_distillation|teacher_model:|GKD(?:Trainer|Config)\(")),
        ("generating text", regex!(r"generation[/\\]utils\.py.{0,40}\bin (?:\w+\.)?generate\b")),
        ("serving a policy", regex!(r#"in create_trained_policy|serve_policy\.py", line"#)),
        ("classification", regex!(r"ForSequenceClassification\.")),
    ];
    tasks.into_iter().find(|(_, mark)| mark.is_match(text)).map(|(task, _)| task)
}

/// Libraries that keep other tensors than the trainer below them would.
fn other_library(trainer: Trainer, text: &str) -> Option<&'static str> {
    let unsloth = regex!(r"Unsloth(?::| -| 20)|FastLanguageModel|(?:from|import) unsloth|packages[/\\]unsloth");
    // openpi reads its data with LeRobot, so that name alone is no sign.
    let is_lerobot =
        || regex!(r"lerobot[./_-](?:scripts|train)").is_match(text) && !regex!(r"openpi|TrainConfig\(").is_match(text);
    match trainer {
        Trainer::Transformers if unsloth.is_match(text) => Some("Unsloth"),
        Trainer::Transformers if regex!(r"deepspeed[/\\]runtime").is_match(text) => Some("DeepSpeed"),
        _ => is_lerobot().then_some("LeRobot's trainer"),
    }
}

impl Job {
    /// The user who names a trainer gets its estimate all the same.
    pub(super) fn check_scope(&mut self, text: &str, is_insisted: bool) {
        let task = other_task(text);
        let unmodelled = task.or(other_library(self.trainer, text)).or(self.unmodelled.take());
        if is_insisted {
            return self
                .caveats
                .extend(unmodelled.map(|name| format!("The estimate leaves out {name}, which is not modelled.")));
        }
        (self.other_task, self.unmodelled) = (task, unmodelled);
        if self.trainer.is_openpi() && unmodelled.is_some() {
            // Only the policy's name pointed to openpi, so its defaults do not apply.
            (self.trainer_is_assumed, self.settings.ema) = (true, None);
        }
    }
}
