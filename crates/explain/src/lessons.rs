//! Failures that people have reported, as inputs to learn from. The logs and configs are model-written: they have the
//! shape and the sizes of the real ones, and none of their text.

pub struct Incident {
    pub name: &'static str,
    pub title: &'static str,
    pub log: &'static str,
    /// Absent where the log holds it or names it.
    pub config: Option<&'static str>,
}

pub const INCIDENTS: [Incident; 6] = [
    Incident {
        name: "ignored-lora",
        title: "A LoRA run that was no LoRA run",
        log: include_str!("../lessons/ignored-lora.log"),
        config: Some(include_str!("../lessons/ignored-lora.txt")),
    },
    Incident {
        name: "whole-step",
        title: "A request that is no tensor",
        log: include_str!("../lessons/whole-step.log"),
        config: Some(include_str!("../lessons/whole-step.txt")),
    },
    Incident {
        name: "four-cards",
        title: "Four cards, and no batch small enough",
        log: include_str!("../lessons/four-cards.log"),
        config: None,
    },
    Incident {
        name: "pool",
        title: "Out of memory before the first row",
        log: include_str!("../lessons/pool.log"),
        config: Some(include_str!("../lessons/pool.txt")),
    },
    Incident {
        name: "packing",
        title: "Four lines of data fill the card",
        log: include_str!("../lessons/packing.log"),
        config: Some(include_str!("../lessons/packing.yaml")),
    },
    Incident {
        name: "long-row",
        title: "Sixty-three good steps",
        log: include_str!("../lessons/long-row.log"),
        config: None,
    },
];
