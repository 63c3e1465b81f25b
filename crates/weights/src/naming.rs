//! What each layout of checkpoint calls the graph's parameters.

use willfit_formats::{Checkpoint, Encoding, NewTensor, Side, adapter_key, wrapped_key};
use willfit_graph::{Param, ParamKind};
use willfit_models::{Model, PolicyNames, is_rotated, mistral_name, released_name};

const EMBEDDING: &str = "model.embed_tokens.weight";
const WRAPPED_EMBEDDING: &str = "model.language_model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

#[derive(Clone)]
pub enum Naming {
    /// The graph's own names, as transformers and PEFT have them.
    Own,
    Mistral {
        head_dim: u32,
    },
    /// A language model beside towers, as it is released. transformers may also have saved it under the graph's names.
    Wrapped {
        is_as_released: bool,
    },
    Policy(PolicyNames),
}

/// What transformers or PEFT call one layer's copy of a parameter.
pub fn stored_name(param: &Param, layer: u32) -> String {
    let name = param.name_in(layer);
    match param.kind {
        ParamKind::LoraA => adapter_key(&name, Side::A),
        ParamKind::LoraB => adapter_key(&name, Side::B),
        ParamKind::Magnitude => wrapped_key(&format!("{name}.lora_magnitude_vector")),
        _ if param.in_adapter => wrapped_key(&name),
        _ => name,
    }
}

/// Whether it is the embedding or the head, which a tied model shares, and not a tower's positions.
pub fn is_vocabulary(param: &Param) -> bool {
    names_vocabulary(&param.name)
}

fn names_vocabulary(name: &str) -> bool {
    name.ends_with(EMBEDDING) || name.ends_with(HEAD)
}

/// Of a tied model whose tensors have the graph's own names, the one table. A policy's is named as its head.
fn own_table(checkpoint: &Checkpoint) -> Option<&String> {
    checkpoint.tensors().keys().find(|name| names_vocabulary(name))
}

impl Naming {
    /// A base checkpoint's name for one of the graph's.
    pub fn stored(&self, name: &str) -> String {
        match self {
            Self::Own | Self::Wrapped { is_as_released: false } => name.to_owned(),
            Self::Wrapped { .. } => released_name(name),
            Self::Mistral { .. } => mistral_name(name),
            Self::Policy(names) => names.stored(name),
        }
    }

    /// The names under which a checkpoint holds a tied model's table: one, or the embedding's and then the head's.
    pub(crate) fn tied_table(&self, checkpoint: &Checkpoint, model: &Model) -> Vec<String> {
        if let Self::Policy(names) = self {
            return names.table.clone();
        }
        let embedding = if model.towers.is_empty() { EMBEDDING } else { WRAPPED_EMBEDDING };
        let mut names = vec![self.stored(embedding), self.stored(HEAD)];
        names.retain(|name| checkpoint.tensors().contains_key(name));
        if names.is_empty() {
            names.push(own_table(checkpoint).cloned().unwrap_or_else(|| self.stored(embedding)));
        }
        names
    }

    /// The size of a head, if the stored rows of each alternate between the graph's two halves.
    pub(crate) fn interleave(&self, param: &Param) -> Option<u32> {
        match *self {
            Self::Mistral { head_dim } if is_rotated(&param.name) => Some(head_dim),
            _ => None,
        }
    }

    /// The names to write a base parameter under. A policy goes out as it came in; the rest go out for transformers.
    pub fn written(&self, param: &Param, layer: u32) -> Vec<String> {
        match self {
            Self::Policy(names) if param.name.ends_with(HEAD) => names.table.clone(),
            Self::Policy(names) => vec![names.stored(&param.name_in(layer))],
            Self::Wrapped { .. } => vec![released_name(&param.name_in(layer))],
            Self::Own | Self::Mistral { .. } => vec![param.name_in(layer)],
        }
    }

    /// A tensor that is written as zeros, since only strict loaders ask for it.
    pub fn unused_head(&self, model: &Model) -> Option<NewTensor> {
        let Self::Policy(names) = self else { return None };
        let shape = vec![model.vocabulary as usize, model.policy.as_ref()?.expert?.width as usize];
        Some(NewTensor { name: names.unused_head.clone()?, shape, encoding: Encoding::Bf16 })
    }
}
