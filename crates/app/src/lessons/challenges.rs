//! "Make it fit": a job that is over its card, and levers to pull by hand. The planner's own answer is the one to match.

use willfit_train::{PlanReport, Settings};

use crate::knobs::{Knob, Knobs, knob};
use crate::question::Question;

/// A plan may take this many times the planner's step time and still earn its star.
pub const SLACK: f64 = 1.1;

pub struct Challenge {
    pub slug: &'static str,
    pub title: &'static str,
    pub story: &'static str,
    flags: &'static str,
    /// The lossy change that it cannot do without, if any.
    needed: &'static str,
}

pub const CHALLENGES: [Challenge; 4] = [
    Challenge {
        slug: "fit-batch",
        title: "A large batch",
        story: "The batch was chosen for learning, and it is far too large for the card.",
        flags: "--model llama-3.2-1b --gpu rtx-3070 --host-memory 8GiB --max-length 2048 --batch 16",
        needed: "",
    },
    Challenge {
        slug: "fit-long",
        title: "One long row",
        story: "A batch of one row cannot be split any further.",
        flags: "--model llama-3.2-3b --gpu rtx-3060 --host-memory 8GiB --max-length 32768 --batch 1",
        needed: "",
    },
    Challenge {
        slug: "fit-full",
        title: "Every weight",
        story: "A full fine-tune's state is larger than the card, but the computer has RAM to spare.",
        flags: "--model llama-3.2-1b --method full --gpu rtx-3060 --host-memory 32GiB --max-length 2048 --batch 16",
        needed: "",
    },
    Challenge {
        slug: "fit-small",
        title: "A small card and little RAM",
        story: "The weights alone fit neither the card nor the host, so something has to be given up.",
        flags: "--model llama-3.1-8b --gpu rtx-4060 --host-memory 4GiB --max-length 2048 --batch 16",
        needed: "--quantize nf4",
    },
];

const PLACES: &[(&str, &str)] = &[("card", "On the card"), ("host", "On the host")];

pub const LEVERS: &[Knob] = &[
    knob(
        "rows",
        "Rows at once",
        "16",
        "The rest of the batch waits, and the gradients accumulate.",
        &[("1", "1"), ("2", "2"), ("4", "4"), ("8", "8"), ("16", "16")],
    ),
    knob(
        "block",
        "Block",
        "2048",
        "The tokens that go through a layer at once.",
        &[("256", "256"), ("512", "512"), ("1024", "1,024"), ("2048", "2,048")],
    ),
    knob(
        "recompute",
        "Recompute",
        "none",
        "Run layers again, instead of keeping their activations.",
        &[("none", "No"), ("layers", "Every layer"), ("nested", "Twice")],
    ),
    knob("activations", "Activations", "card", "Where the saved activations wait.", PLACES),
    knob("optimizer", "Optimizer", "card", "Where the gradients and the optimizer's state live.", PLACES),
    knob("weights", "Weights", "card", "Where the frozen weights live.", PLACES),
    knob(
        "base",
        "Base",
        "none",
        "How the frozen weights are stored.",
        &[("none", "As is"), ("int8", "int8"), ("nf4", "NF4")],
    ),
    knob(
        "moments",
        "Moments",
        "adamw",
        "How AdamW's moments are stored.",
        &[("adamw", "32-bit"), ("adamw8bit", "8-bit")],
    ),
];

/// What an attempt has earned, a star each.
pub struct Score {
    pub fits: bool,
    pub gives_up_no_more: bool,
    pub is_fast: bool,
}

impl Challenge {
    /// As auto-fit would solve it.
    pub fn question(&self) -> Question {
        self.job().with_flags(self.needed)
    }

    fn job(&self) -> Question {
        Question::new(Settings::default()).with_flags(self.flags)
    }

    /// A full fine-tune has no frozen weights to move or to round, and one row cannot be split.
    pub fn applies(&self, key: &str) -> bool {
        let settings = self.job().settings;
        match key {
            "weights" | "base" => !settings.is_full(),
            "rows" => settings.batch > Some(1),
            _ => true,
        }
    }

    /// With every lever pinned.
    pub fn attempt(&self, levers: &Knobs) -> Question {
        let job = self.job();
        let rows = levers.get("rows").parse::<u32>().ok().min(job.settings.batch);
        let tokens = rows.unwrap_or(1) * job.settings.max_length.unwrap_or(1);
        let moved = ["activations", "optimizer", "weights"].into_iter().filter(|key| levers.get(key) == "host");
        let offload = match Vec::from_iter(moved).join(",") {
            list if list.is_empty() => "--offload none".to_owned(),
            list => format!("--offload {list} --pin-offload {list}"),
        };
        let [block, recompute, base, moments] = ["block", "recompute", "base", "moments"].map(|key| levers.get(key));
        let exact = format!("--micro-batch-tokens {tokens} --block-tokens {block} --recompute {recompute} {offload}");
        let base = if base == "none" { String::new() } else { format!("--quantize {base}") };
        let moments = if moments == "adamw" { String::new() } else { format!("--optimizer {moments}") };
        job.with_flags(&format!("{exact} {base} {moments}"))
    }

    pub fn score(&self, levers: &Knobs, attempt: &PlanReport, planners: &PlanReport) -> Score {
        let (own, needed) = (self.attempt(levers).settings, self.question().settings);
        let is_spared = own.optimizer.is_none() && (own.quantize.is_none() || needed.quantize.is_some());
        let is_fast = attempt.estimated_step_seconds <= SLACK * planners.estimated_step_seconds;
        Score { fits: attempt.fits, gives_up_no_more: attempt.fits && is_spared, is_fast: attempt.fits && is_fast }
    }
}

impl Score {
    pub fn stars(&self) -> usize {
        [self.fits, self.gives_up_no_more, self.is_fast].into_iter().filter(|&earned| earned).count()
    }
}
