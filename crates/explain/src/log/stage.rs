//! How far the run had come, from the traceback and the progress shown before it.

use std::fmt;

use regex::{Regex, regex};
use serde::Serialize;

use super::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrainerPhase {
    Loading,
    /// Making the optimizer's state and other copies of the weights.
    BuildingState,
    Forward,
    /// The head and the loss.
    Loss,
    Backward,
    Update,
    Validation,
    /// Somewhere in a step that XLA compiled as one program.
    Step,
}

/// The first that a traceback holds decides, so a recomputed layer's frames do not make a backward pass forward.
const MARKS: [(TrainerPhase, &[&str]); 5] = [
    (TrainerPhase::Backward, &["run_backward", ".backward(", "in backward"]),
    (
        TrainerPhase::Update,
        &["optim/", "optim\\", "optimizer.step(", "optim.step(", "clip_grad_norm", "upcast_mixed_precision"],
    ),
    (TrainerPhase::Validation, &["in evaluate", "Trainer.evaluate(", "in prediction_step", "in validate"]),
    (
        TrainerPhase::Loading,
        &["from_pretrained", "load_model", "_setup_model", "load_state_dict", "_load_weights", "restore_params"],
    ),
    (
        TrainerPhase::BuildingState,
        &["init_train_state", "prepare_mixed_precision", "DistributedDataParallel(", "_ddp_init"],
    ),
];

/// A layer's frames lie inside those that will compute the loss, so here the innermost mark decides.
fn within_forward(traceback: &str) -> Option<TrainerPhase> {
    let last = |marks: &Regex| marks.find_iter(traceback).last().map(|mark| mark.start());
    // Not `logits = model(batch)`, nor a notebook's list of arguments.
    let loss = last(regex!(
        r"cross_entropy|loss_function\(|_loss_fn\(|lm_head\(|self\.output\(|unembed|_to_fp32|logits(?:\.\w|\[| [*/] )"
    ));
    let layer = last(regex!(
        r"layer\(|self\.(?:mlp|feed_forward|self_attn|attn|attention)\(|(?:Layer|MLP|Attention|Norm)\.forward"
    ));
    match loss > layer {
        true => Some(TrainerPhase::Loss),
        false => {
            (layer.is_some() || regex!(r"in (?:\w+\.)?forward").is_match(traceback)).then_some(TrainerPhase::Forward)
        }
    }
}

impl TrainerPhase {
    pub(super) fn of(traceback: &str, family: Family, steps_done: Option<u32>) -> Option<Self> {
        let marked = MARKS.iter().find(|(_, marks)| marks.iter().any(|mark| traceback.contains(mark)));
        let moves_weights = regex!(r"in (?:Module\.)?_apply\b|\.to\(device\)").is_match(traceback);
        let stage = marked.map(|(stage, _)| *stage).or_else(|| within_forward(traceback));
        match stage.or(moves_weights.then_some(Self::Loading)) {
            stage @ Some(Self::Loading | Self::BuildingState) => stage,
            _ if family == Family::Xla => {
                (steps_done.is_some() || traceback.contains("train_step")).then_some(Self::Step)
            }
            stage => stage,
        }
    }

    /// Whether a tensor that is made at `made` can be what failed here.
    pub(crate) fn covers(self, made: Self) -> bool {
        match self {
            Self::Step => !matches!(made, Self::Loading | Self::BuildingState),
            Self::Validation => matches!(made, Self::Forward | Self::Loss),
            // JAX reads the checkpoint onto the card as it builds the state.
            Self::Loading | Self::BuildingState => matches!(made, Self::Loading | Self::BuildingState),
            _ => self == made,
        }
    }
}

impl fmt::Display for TrainerPhase {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Loading => "while loading the model",
            Self::BuildingState => "while building the training state",
            Self::Forward => "in the forward pass",
            Self::Loss => "in the head and the loss",
            Self::Backward => "in the backward pass",
            Self::Update => "in the optimizer's update",
            Self::Validation => "in validation",
            Self::Step => "in the compiled training step",
        })
    }
}

/// The frames that `before` ends with. Its heading may not have been pasted.
pub(super) fn traceback(before: &str) -> &str {
    let first_frame = || regex!(r#"File "?[^\n]{1,300}?\.py"#).find(before).map(|frame| frame.start());
    before.rfind("Traceback").or_else(first_frame).map_or("", |at| &before[at..])
}

/// From the last progress bar or logged step. A full bar is of something else, such as loading.
pub(super) fn steps_done(before: &str) -> Option<u32> {
    let progress = regex!(r"\b([0-9]{1,9})/([0-9]{1,9}) \[|(?:\b[Ss]tep[:= ] ?([0-9]{1,9})(?: - done| loss|:| \|))");
    let last = progress.captures_iter(before).last()?;
    match (last.get(1), last.get(2)) {
        (Some(done), Some(total)) => {
            let label =
                super::part(before, done.start().saturating_sub(100)..done.start()).rsplit(['\n', ']']).next()?;
            let is_other = regex!(r"Loading|Fetching|Download|Map|Packing|Generating|Tokeniz").is_match(label);
            done.as_str().parse().ok().filter(|_| done.as_str() != total.as_str() && !is_other)
        }
        _ => last[3].parse().ok(),
    }
}
