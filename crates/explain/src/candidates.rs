//! The tensors that are as large as the request, best first.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::RangeInclusive;

use willfit_models::Model;
use willfit_ops::DType;

use crate::cause::{Room, expected_stage};
use crate::estimate::{Allocation, Estimate, NoEstimate, Shape, estimate};
use crate::job::{Job, Length};
use crate::log::Log;
use crate::{Candidate, Explanation, Family, Trainer, TrainerPhase, count};

/// The longest row and the largest batch that are solved for.
const MOST_TOKENS: u32 = 1 << 21;
const MOST_ROWS: u32 = 4096;
/// A word in the traceback's last frames, and the word in a tensor's name that it points to.
const HINTS: [(&str, &str); 11] = [
    ("exp_avg_sq", "second moment"),
    ("_foreach_sqrt", "denominator"),
    ("mlp", "mlp"),
    ("self.w1(", "mlp"),
    ("down_proj(", "mlp"),
    ("softmax", "softmax"),
    ("softmax", "probabilities"),
    ("attn_weights", "scores"),
    ("variance", "norm"),
    ("lora_b(", "adapter"),
    ("cross_entropy", "logits"),
];

struct Found {
    candidate: Candidate,
    /// It is made in the phase that failed.
    in_phase: bool,
}

impl Found {
    /// Some length gives nearly any tensor the request's size, so only a round one is evidence.
    fn may_be_chance(&self) -> bool {
        self.candidate.solved_tokens.is_some_and(|tokens| !tokens.is_power_of_two())
    }
}

/// One way to read the job, and what the request can then be.
struct Reading {
    job: Job,
    estimate: Estimate,
    stage: Option<TrainerPhase>,
    found: Vec<Found>,
}

impl Reading {
    fn new(job: Job, model: &Model, log: &Log, room: Option<Room>) -> Result<Self, NoEstimate> {
        let estimate = estimate(model, &job.habits)?;
        let stage = log.stage.or(room.and_then(|room| expected_stage(&estimate, &job, room)));
        Ok(Self { found: find(&estimate, log, stage, &job, model), job, estimate, stage })
    }

    fn needs_no_solving(&self) -> bool {
        self.found
            .first()
            .is_some_and(|best| best.in_phase && best.candidate.solved_rows.or(best.candidate.solved_tokens).is_none())
    }
}

/// Gives the answer its candidates, its phase and its estimate, and the job what the best candidate shows of it.
pub(crate) fn add(
    answer: &mut Explanation,
    job: &mut Job,
    model: &Model,
    log: &Log,
    room: Option<Room>,
) -> Result<(), NoEstimate> {
    // Without its habits, the size of a job's state says nothing of where it failed.
    let room = room.filter(|_| job.unmodelled.is_none());
    let mut readings = vec![Reading::new(job.clone(), model, log, room)?];
    readings.extend(job.alternatives().into_iter().filter_map(|job| Reading::new(job, model, log, room).ok()));
    let mut best = readings.remove(readings.iter().position(Reading::needs_no_solving).unwrap_or(0));
    *job = best.job;
    let is_chance = best.stage.is_none() && best.found.first().is_some_and(Found::may_be_chance);
    if let Some(Found { candidate, .. }) = best
        .found
        .first()
        .filter(|best| !is_chance && best.candidate.solved_rows.or(best.candidate.solved_tokens).is_some())
    {
        job.habits.rows = candidate.solved_rows.unwrap_or(job.habits.rows);
        job.habits.tokens = candidate.solved_tokens.unwrap_or(job.habits.tokens);
        best.estimate = estimate(model, &job.habits)?;
    }
    best.found.extend(readings.into_iter().flat_map(|reading| reading.found));
    let mut seen = HashSet::new();
    best.found.retain(|Found { candidate, .. }| {
        seen.insert((candidate.tensor.clone(), candidate.shape.clone(), candidate.dtype))
    });

    // XLA allocates only arrays and the scratch of a compiled step.
    let otherwise = (job.habits.stacked && answer.requested_bytes.is_some()).then_some(TrainerPhase::Step);
    answer.phase = best
        .stage
        .or(best.found.first().filter(|best| best.in_phase && !is_chance).map(|best| best.candidate.phase))
        .or(otherwise);
    answer.tensor = match is_chance {
        true => Some(
            "With neither a traceback nor that batch's length, its size does not tell which tensor that was."
                .to_owned(),
        ),
        false => describe(&best.found, log, answer.phase),
    };
    answer.candidates = best.found.into_iter().map(|found| found.candidate).collect();
    answer.estimate = (log.message.family.has_known_trainers() && job.unmodelled.is_none()).then_some(best.estimate);
    Ok(())
}

fn find(estimate: &Estimate, log: &Log, stage: Option<TrainerPhase>, job: &Job, model: &Model) -> Vec<Found> {
    let mut ranked = Vec::new();
    let is_wide = log.innermost.contains("cross_entropy") || log.innermost.contains("logits.float()");
    let is_loaded = log.steps_done.is_some() || log.message.allocated_bytes > Some(estimate.weight_bytes / 10 * 11);
    for allocation in &estimate.allocations {
        let in_phase = match stage {
            Some(stage) => stage.covers(allocation.stage),
            None => !is_loaded || allocation.stage != TrainerPhase::Loading,
        };
        for (rows, tokens) in log.message.request.iter().flat_map(|request| sizes(allocation, request, job)) {
            let is_fixed = matches!(allocation.shape, Shape::Fixed(_));
            let solved_rows = Some(rows).filter(|&rows| rows != job.habits.rows);
            let solved_tokens = Some(tokens)
                .filter(|&tokens| !is_fixed && (tokens != job.habits.tokens || job.length == Length::Unknown));
            // Nearly any size can be solved for, so that is no evidence outside the phase.
            if !in_phase && solved_rows.or(solved_tokens).is_some() {
                continue;
            }
            let (name, size_bytes) = (&allocation.name, allocation.size_bytes(rows, tokens));
            let hints =
                HINTS.iter().filter(|(frame, word)| log.innermost.contains(frame) && name.contains(word)).count();
            let rank = (
                (!in_phase, is_wide && allocation.dtype != DType::F32),
                solved_tokens.is_some(),
                solved_rows.is_some(),
                solved_tokens.is_some_and(|tokens| tokens > model.max_positions.unwrap_or(u32::MAX)),
                // Few tensors give a round length by chance.
                !(solved_rows.unwrap_or(1).is_power_of_two() && solved_tokens.unwrap_or(1).is_power_of_two()),
                Reverse(hints),
                name.contains("adapter") || name.contains("lora_") || name.contains("working weight"),
                // A checkpoint that is held whole is read before the state is built from it.
                job.habits.stacked && allocation.stage == TrainerPhase::Loading,
                stage.is_some_and(|stage| stage != allocation.stage && stage != TrainerPhase::Step),
                // Of tensors that could be this large, the widest would have been the first to fail.
                u64::from(rows) * u64::from(tokens),
                size_bytes.abs_diff(log.message.requested_bytes.unwrap_or_default()),
            );
            let (tensor, shape, dtype) = (name.clone(), allocation.shape.dims(rows, tokens), allocation.dtype.name());
            let candidate =
                Candidate { tensor, shape, dtype, size_bytes, phase: allocation.stage, solved_rows, solved_tokens };
            ranked.push((rank, Found { candidate, in_phase }));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, found)| found).collect()
}

/// The batches and lengths, within what is known of the job, at which an allocation matches.
fn sizes(allocation: &Allocation, request: &RangeInclusive<u64>, job: &Job) -> Vec<(u32, u32)> {
    let (rows, tokens) = (job.habits.rows, job.habits.tokens);
    let is_fixed = matches!(allocation.shape, Shape::Fixed(_));
    if request.contains(&allocation.size_bytes(rows, tokens)) && (is_fixed || job.length != Length::Unknown) {
        return vec![(rows, tokens)];
    }
    let mut sizes = Vec::new();
    if !is_fixed && !job.knows_rows && job.length != Length::Unknown {
        sizes.extend(solve(MOST_ROWS, request, |rows| allocation.size_bytes(rows, tokens)).map(|rows| (rows, tokens)));
    }
    if !is_fixed && job.length != Length::Exact {
        let most = if job.length == Length::Limit && job.knows_rows { tokens } else { MOST_TOKENS };
        // Only the scores tell two short rows from one long one.
        let tries = if job.knows_rows || !matches!(allocation.shape, Shape::Scores(..)) { 1 } else { 8 };
        for rows in (0..tries).map(|doublings| rows << doublings) {
            sizes.extend(
                solve(most, request, |tokens| allocation.size_bytes(rows, tokens)).map(|tokens| (rows, tokens)),
            );
        }
    }
    sizes
}

/// The roundest number up to `most` that gives a size in `request`. Sizes must grow with it.
fn solve(most: u32, request: &RangeInclusive<u64>, size_bytes: impl Fn(u32) -> u64) -> Option<u32> {
    let first_above = |bytes: u64| {
        let (mut low, mut high) = (1, most + 1);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if size_bytes(middle) > bytes { (low, middle) } else { (middle + 1, high) };
        }
        low
    };
    let (first, end) = (first_above(request.start() - 1), first_above(*request.end()));
    (0..22).rev().map(|zeros| first.next_multiple_of(1 << zeros)).find(|&number| number < end)
}

fn describe(found: &[Found], log: &Log, stage: Option<TrainerPhase>) -> Option<String> {
    log.message.requested_bytes?;
    let Some(Found { candidate: best, in_phase }) = found.first() else {
        let is_scratch = log.message.family == Family::Xla && stage.is_none_or(|stage| stage == TrainerPhase::Step);
        let why = if is_scratch { ": XLA asks for a whole step's scratch in one block" } else { "" };
        return Some(format!("That is no single tensor of this job{why}."));
    };
    let shape: Vec<_> = best.shape.iter().map(|&dim| count(dim)).collect();
    let solved = match (best.solved_rows, best.solved_tokens) {
        (None, None) => String::new(),
        (Some(rows), None) => format!(", if a batch has {} rows", count(rows)),
        (None, Some(tokens)) => format!(", if rows reached {} tokens", count(tokens)),
        (Some(rows), Some(tokens)) => format!(", if a batch has {} rows of {} tokens", count(rows), count(tokens)),
    };
    let elsewhere = if *in_phase { "" } else { ", though that is made in another phase" };
    let others = match found.len() - 1 {
        0 => String::new(),
        1 => " One other tensor could be that size.".to_owned(),
        others => format!(" {others} other tensors could be that size."),
    };
    Some(format!("That matches {}: {} in {}{solved}{elsewhere}.{others}", best.tensor, shape.join(" × "), best.dtype))
}

/// XLA counts in bytes, so one line can be enough to know a policy by one of its stacked weights.
pub(crate) fn guess_policy(job: &mut Job, log: &Log) -> Option<Model> {
    let is_open = job.trainer_is_assumed || job.trainer == Trainer::OpenpiJax;
    let bytes = log.message.requested_bytes.filter(|_| log.message.family == Family::Xla && is_open)?;
    let mut guess = job.as_openpi_jax();
    let has_weight = |(_, model): &(_, Model)| {
        let is_match =
            |weight: &Allocation| weight.stage == TrainerPhase::BuildingState && weight.size_bytes(1, 1) == bytes;
        estimate(model, &guess.habits).is_ok_and(|estimate| estimate.allocations.iter().any(is_match))
    };
    let (size, model) =
        ["pi0", "pi0.5"].into_iter().filter_map(|size| Some((size, crate::built_in_model(size)?))).find(has_weight)?;
    guess.size = Some(size);
    guess.caveats.push(format!(
        "Which model? Give --model. {size} is assumed, since the request is exactly one of its weights."
    ));
    *job = guess;
    Some(model)
}
