//! Where a checkpoint keeps each part of a policy.
//!
//! Within a part every layout uses the same names. The path to the part differs, also between two versions of one
//! library, so it is read off the checkpoint and kept for writing.

use super::{Layout, Policy, PolicyKind};

const TABLE: &str = "paligemma_with_expert.paligemma.lm_head.weight";
const TOWER: &str = "paligemma_with_expert.paligemma.model.vision_tower.vision_model.";
const EXPERT: &str = "paligemma_with_expert.gemma_expert.model.";
const FIRST_MLP: &str = "layers.0.mlp.gate_proj.weight";

/// Each part's path in the graph, and a tensor that marks it. The first path that fits a name is its part's.
const PARTS: [(&str, &str); 6] = [
    (TOWER, "embeddings.patch_embedding.weight"),
    ("paligemma_with_expert.paligemma.model.multi_modal_projector.", "linear.weight"),
    ("paligemma_with_expert.paligemma.model.language_model.", FIRST_MLP),
    (EXPERT, FIRST_MLP),
    ("action_out_", "proj.weight"),
    ("", "action_in_proj.weight"),
];

#[derive(Clone, Debug)]
pub struct PolicyNames {
    /// The checkpoint's path for each of [`PARTS`].
    paths: [String; 6],
    /// One name or two: the embedding's first, then the head's.
    pub table: Vec<String>,
    /// The expert has no use for a table, but strict loaders insist on one.
    pub unused_head: Option<String>,
}

impl PolicyNames {
    /// For weights that came from no file.
    pub fn usual(policy: &Policy) -> Self {
        if (policy.layout, policy.kind) == (Layout::Transformers, PolicyKind::Fast) {
            let paths = ["vision_tower.vision_model.", "multi_modal_projector.", "language_model.model.", "", "", ""];
            let table = vec!["language_model.model.embed_tokens.weight".to_owned()];
            return Self { paths: paths.map(str::to_owned), table, unused_head: None };
        }
        let root = if policy.layout == Layout::LeRobot { "model." } else { "" };
        let has_head =
            policy.expert.is_some() && (policy.layout, policy.kind) != (Layout::Transformers, PolicyKind::Pi05);
        Self {
            paths: PARTS.map(|(path, _)| format!("{root}{path}")),
            table: vec![format!("{root}{TABLE}")],
            unused_head: has_head.then(|| format!("{root}paligemma_with_expert.gemma_expert.lm_head.weight")),
        }
    }

    /// From a checkpoint's names. A part that it lacks keeps the usual path, to be reported as missing under it.
    pub fn of(policy: &Policy, names: &[&str]) -> Self {
        let mut found = Self::usual(policy);
        for (slot, (path, mark)) in found.paths.iter_mut().zip(PARTS) {
            let fits = |stored: &&str| match path {
                "action_out_" => stored.ends_with(path),
                _ if mark == FIRST_MLP => is_experts(stored) == (path == EXPERT),
                _ => true,
            };
            if let Some(stored) = names.iter().filter_map(|name| name.strip_suffix(mark)).find(fits) {
                stored.clone_into(slot);
            }
        }
        let tables = |of_expert: bool| {
            let ending_in = |ending| names.iter().filter(move |name| name.ends_with(ending));
            let all = ending_in("embed_tokens.weight").chain(ending_in("lm_head.weight"));
            all.filter(move |name| is_experts(name) == of_expert).map(|&name| name.to_owned())
        };
        let own: Vec<_> = tables(false).take(2).collect();
        if !own.is_empty() {
            found.table = own;
        }
        let beside_expert = found.paths[3].strip_suffix("model.").map(|path| format!("{path}lm_head.weight"));
        let is_expected = policy.expert.is_some() && policy.layout != Layout::Transformers;
        found.unused_head = tables(true).next().or(beside_expert.filter(|_| is_expected));
        found
    }

    /// The checkpoint's name for one of the graph's.
    pub fn stored(&self, name: &str) -> String {
        if name == TABLE {
            return self.table[0].clone();
        }
        let mut parts = PARTS.iter().zip(&self.paths);
        let renamed = parts.find_map(|((path, _), stored)| Some(format!("{stored}{}", name.strip_prefix(path)?)));
        renamed.expect("the last path fits every name")
    }

    /// Whether a stored tensor adds nothing: a table's second name, the unused head, or SigLIP's pooling.
    pub fn is_spare(&self, stored: &str) -> bool {
        let in_tower = stored.strip_prefix(&self.paths[0]);
        in_tower.is_some_and(|name| name.starts_with("head.") || name == "embeddings.position_ids")
            || self.table.iter().chain(&self.unused_head).any(|name| name == stored)
    }
}

impl PolicyKind {
    /// Which policy a checkpoint's names are of, if any.
    pub fn of_tensors(names: &[&str]) -> Option<Self> {
        let has = |ending: &str| names.iter().any(|name| name.ends_with(ending));
        match (has("action_in_proj.weight"), has("state_proj.weight")) {
            (true, true) => Some(Self::Pi0),
            (true, false) => Some(Self::Pi05),
            (false, _) => has("multi_modal_projector.linear.weight").then_some(Self::Fast),
        }
    }
}

fn is_experts(stored: &str) -> bool {
    stored.split('.').any(|word| word == "gemma_expert" || word == "dit")
}
