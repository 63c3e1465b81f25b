//! The lessons on the planner. Each states its cases as settings; its figures and its right answer come from their plans.

use willfit_train::internal::Textbook;
use willfit_train::{PlanReport, Settings};

use super::pictures::{self, Panel};
use super::quizzes::{self, Quiz};
use crate::question::Question;

/// Every lever is pinned, so that a case differs from its neighbour only in what the lesson is about.
const COMMON: &str = "--gpu rtx-4090 --batch 1 --offload none --recompute none";

pub struct Lesson {
    pub slug: &'static str,
    pub title: &'static str,
    pub story: &'static str,
    flags: &'static str,
    pub cases: &'static [Case],
    /// From the cases' plans, in their order.
    pub quiz: fn(&[&PlanReport]) -> Quiz,
    pub picture: [Panel; 2],
    /// Labels and flags of tiny runs that show the same thing. The first is the one that the others are held against.
    pub proof: &'static [(&'static str, &'static str)],
}

pub struct Case {
    pub label: &'static str,
    flags: &'static str,
    textbook: Textbook,
}

impl Lesson {
    pub fn question(&self, case: &Case) -> Question {
        let blank = Question { settings: Settings::default(), textbook: case.textbook };
        // Else a case over its budget would shrink its blocks in vain, and seem slow. A textbook trainer has none.
        let blocks = if blank.is_textbook() { "" } else { "--block-tokens 2048" };
        blank.with_flags(&[COMMON, blocks, self.flags, case.flags].join(" "))
    }

    /// The model and the card, which its cases share.
    pub fn subject(&self) -> String {
        let Settings { model, gpu, .. } = self.question(&self.cases[0]).settings;
        format!("The model is {}, and the card an {}.", model.unwrap_or_default(), gpu.unwrap_or_default())
    }
}

const OWN: Textbook =
    Textbook { whole_logits: false, whole_scores: false, no_recomputation: false, no_accumulation: false };

const fn case(label: &'static str, flags: &'static str) -> Case {
    Case { label, flags, textbook: OWN }
}

pub const LESSONS: [Lesson; 8] = [
    Lesson {
        slug: "bytes",
        title: "Where the bytes go",
        story: "Running a model takes its weights and little else. Training it also takes a gradient for each weight, \
                whatever the optimizer remembers, and the activations that the forward pass keeps for the backward pass.",
        flags: "--model llama-3.2-1b --method full --max-length 1024",
        cases: &[case("AdamW", ""), case("8-bit AdamW", "--optimizer adamw8bit"), case("SGD", "--optimizer sgd")],
        quiz: quizzes::bytes,
        picture: pictures::BYTES,
        proof: &[
            ("AdamW", "--method full"),
            ("8-bit AdamW", "--method full --optimizer adamw8bit"),
            ("SGD", "--method full --optimizer sgd"),
        ],
    },
    Lesson {
        slug: "lora",
        title: "Full, LoRA and QLoRA",
        story: "LoRA freezes the model and trains a pair of thin matrices beside each projection. A frozen weight needs \
                no gradient and no optimizer state. QLoRA goes on to round the frozen weights to four bits.",
        flags: "--model llama-3.1-8b --max-length 2048 --recompute layers",
        cases: &[case("Full fine-tune", "--method full"), case("LoRA", ""), case("QLoRA", "--quantize nf4")],
        quiz: quizzes::methods,
        picture: pictures::METHODS,
        proof: &[("LoRA", ""), ("QLoRA", "--quantize nf4"), ("Full fine-tune", "--method full")],
    },
    Lesson {
        slug: "accumulation",
        title: "Batch and accumulation",
        story: "A step's gradient is a sum over its rows. The rows can go through the model all at once, or one after \
                another while their gradients accumulate. The update is the same either way.",
        flags: "--model llama-3.2-1b --max-length 512",
        cases: &[
            case("One row", ""),
            case("A batch, a row at a time", "--batch 16 --micro-batch-tokens 512"),
            Case { textbook: Textbook { no_accumulation: true, ..OWN }, ..case("A batch, all at once", "--batch 16") },
        ],
        quiz: quizzes::accumulation,
        picture: pictures::ACCUMULATION,
        proof: &[("All at once", ""), ("A row at a time", "--micro-batch-tokens 12")],
    },
    Lesson {
        slug: "recomputation",
        title: "Recomputation",
        story: "The backward pass needs what each layer computed on the way forward. Instead of keeping all that, a \
                trainer can keep only each layer's input, and run the layer again when its turn comes.",
        flags: "--model llama-3.2-3b --max-length 4096",
        cases: &[
            case("Keep everything", ""),
            case("Recompute every layer", "--recompute layers"),
            case("Recompute twice (nested)", "--recompute nested"),
        ],
        quiz: quizzes::recomputation,
        picture: pictures::RECOMPUTATION,
        proof: &[
            ("Keep everything", ""),
            ("Recompute every layer", "--recompute layers"),
            ("Recompute twice", "--recompute nested"),
        ],
    },
    Lesson {
        slug: "long-rows",
        title: "Long rows",
        story: "Two tensors grow dangerous as rows get longer. The logits have a score for every word of the vocabulary \
                at every position. Attention has, in each head, a score for every pair of positions.",
        flags: "--model llama-3.2-1b --max-length 16384 --recompute layers",
        cases: &[
            case("Both in tiles, as willfit does", ""),
            Case { textbook: Textbook { whole_logits: true, ..OWN }, ..case("Whole logits", "") },
            Case { textbook: Textbook { whole_scores: true, ..OWN }, ..case("Whole attention scores", "") },
        ],
        quiz: quizzes::long_rows,
        picture: pictures::LONG_ROWS,
        proof: &[("All tokens at once", ""), ("In blocks and tiles", "--block-tokens 16")],
    },
    Lesson {
        slug: "offloading",
        title: "Offloading",
        story: "A computer usually has more memory than its card. What is not needed just now can wait there, and \
                cross the bus when its layer runs. The result is the same; the price is the time of the copies.",
        flags: "--model llama-3.1-8b --gpu rtx-3060 --max-length 2048 --recompute layers",
        cases: &[
            case("Everything on the card", ""),
            case("Activations on the host", "--offload activations --pin-offload activations"),
            case("Optimizer on the host", "--offload optimizer --pin-offload optimizer"),
            case("Weights on the host", "--offload weights --pin-offload weights"),
        ],
        quiz: quizzes::offloading,
        picture: pictures::OFFLOADING,
        proof: &[
            ("Everything on the device", ""),
            ("Weights on the host", "--pin-offload weights"),
            ("Activations there too", "--pin-offload weights,activations"),
        ],
    },
    Lesson {
        slug: "experts",
        title: "Large but quick",
        story: "A mixture of experts has hundreds of small MLPs in each layer, and sends each token through only a few. \
                Memory must hold them all, since some token will want each. But the arithmetic is that of a small model.",
        flags: "--model qwen3.5-35b-a3b --gpu h200 --max-length 2048 --recompute layers",
        cases: &[
            case("35B, with 3B active", ""),
            case("A dense 27B", "--model qwen3.5-27b"),
            case("A dense 4B", "--model qwen3.5-4b"),
            case("35B, its weights on disk", "--offload disk --pin-offload disk --host-memory 16GiB"),
        ],
        quiz: quizzes::experts,
        picture: pictures::EXPERTS,
        proof: &[],
    },
    Lesson {
        slug: "cards",
        title: "More cards",
        story: "With several cards, each takes some of a step's rows through its own copy of the model, and then they \
                add up their gradients. What they can share out is the rows, the gradients and the optimizer's state.",
        flags: "--model llama-3.2-1b --max-length 2048 --batch 32 --micro-batch-tokens 2048 --recompute layers",
        cases: &[
            case("LoRA, one card", ""),
            case("LoRA, eight cards", "--gpus 8"),
            case("Full, one card", "--method full"),
            case("Full, eight cards", "--method full --gpus 8"),
        ],
        quiz: quizzes::cards,
        picture: pictures::CARDS,
        proof: &[],
    },
];
