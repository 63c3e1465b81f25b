//! Which adapters `--device auto` and `--device gpu` take, and why they pass over the others.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use willfit_gpu::{AdapterInfo, AdapterKind};
use willfit_job::event::Events;
use willfit_job::{Device, Error, Result, Size};
use willfit_plan::usable_bytes;

/// With less, hardly a model trains, and the CPU has all of the same memory.
const SMALLEST_INTEGRATED_BUDGET_BYTES: u64 = 256 << 20;
/// Cards that have this share of the roomiest one's free memory count as equal, so that idle ones keep their order.
const AS_GOOD: f64 = 0.9;

#[derive(Clone, Debug, PartialEq)]
pub enum PassedOver {
    /// Another driver or API reaches the same card, as this number.
    SameCard(usize),
    /// By this variable, with its value.
    Hidden(String),
    NoMemory {
        free_bytes: u64,
    },
}

impl std::fmt::Display for PassedOver {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::SameCard(number) => write!(f, "it is the same card as --device {number}"),
            Self::Hidden(variable) => write!(f, "{variable} leaves it out"),
            Self::NoMemory { free_bytes } => write!(f, "it has only {} of memory to offer", Size(*free_bytes)),
        }
    }
}

pub struct Standing {
    /// By adapter.
    pub passed_over: Vec<Option<PassedOver>>,
    /// The other adapters of the best kind, as numbers, the best first.
    pub best: Vec<usize>,
}

impl Standing {
    /// `adapters` are in the order of their numbers, and `env` reads an environment variable.
    pub fn of(adapters: &[AdapterInfo], env: impl Fn(&str) -> Option<String>) -> Self {
        let mut passed_over = duplicates(adapters);
        let mut order = Vec::new();
        let cards = |vendor| {
            let numbers = (0..adapters.len()).filter(|&i| adapters[i].vendor == vendor && passed_over[i].is_none());
            let mut numbers: Vec<_> = numbers.collect();
            // As nvidia-smi and rocm-smi count them.
            numbers.sort_by_key(|&number| &adapters[number].pci_address);
            numbers
        };
        // HIP counts among the cards that ROCr has left, and obeys CUDA's variable if it has none of its own.
        let hip = ["HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"].into_iter().find(|name| env(name).is_some());
        for (mut visible, variables) in [
            (cards(AdapterInfo::NVIDIA), &["CUDA_VISIBLE_DEVICES"][..]),
            (cards(AdapterInfo::AMD), &["ROCR_VISIBLE_DEVICES", hip.unwrap_or("CUDA_VISIBLE_DEVICES")]),
        ] {
            for (name, list) in variables.iter().filter_map(|name| Some((name, env(name)?))) {
                let named = named_by(&list, &visible, adapters);
                for &number in visible.iter().filter(|number| !named.contains(number)) {
                    passed_over[number] = Some(PassedOver::Hidden(format!("{name}={list}")));
                }
                order.retain(|number| !visible.contains(number));
                order.extend(&named);
                visible = named;
            }
        }
        for (adapter, reason) in adapters.iter().zip(&mut passed_over).filter(|(_, reason)| reason.is_none()) {
            let too_little = |&free_bytes: &u64| usable_bytes(free_bytes) < SMALLEST_INTEGRATED_BUDGET_BYTES;
            let free_bytes = free_bytes(adapter).filter(|_| adapter.kind == AdapterKind::Integrated);
            *reason = free_bytes.filter(too_little).map(|free_bytes| PassedOver::NoMemory { free_bytes });
        }

        let mut best: Vec<_> = (0..adapters.len()).filter(|&number| passed_over[number].is_none()).collect();
        let best_kind = best.iter().map(|&number| adapters[number].kind).min();
        best.retain(|&number| Some(adapters[number].kind) == best_kind);
        let free = |number: usize| free_bytes(&adapters[number]).unwrap_or(0);
        let enough_bytes = (AS_GOOD * best.iter().map(|&number| free(number)).fold(0, u64::max) as f64) as u64;
        // Ranks read the free memory at different moments, and whole gibibytes keep their orders alike.
        let room = |number| if free(number) >= enough_bytes { u64::MAX } else { free(number) >> 30 };
        let place = |number| order.iter().position(|&named| named == number).unwrap_or(usize::MAX);
        best.sort_by_key(|&number| (Reverse(room(number)), place(number)));
        Self { passed_over, best }
    }

    /// The adapter for the rank that has this `turn` on its machine. `None` stands for the CPU.
    pub fn pick(
        &self,
        adapters: &[AdapterInfo],
        wanted: Device,
        turn: usize,
        events: &Events,
    ) -> Result<Option<usize>> {
        let place = format!("--device {wanted}");
        if adapters.is_empty() {
            let next_step = "Install the card's graphics driver (on Linux also the Vulkan loader), or use --device cpu";
            return Err(Error::bad_input(place, "no Vulkan, Metal or DX12 adapter was found", next_step));
        }
        if let Device::Numbered(number) = wanted {
            let missing =
                || Error::bad_input(&place, "there is no such adapter", "`willfit devices` lists them, from 0");
            if let Some(PassedOver::Hidden(variable)) = self.passed_over.get(number as usize).ok_or_else(missing)? {
                events.warn(format!("{variable} leaves {place} out, but it is used as asked."));
            }
            return Ok(Some(number as usize));
        }

        let best = self.best.get(turn % self.best.len().max(1)).copied();
        if let Some(number) = best.filter(|&number| adapters[number].kind != AdapterKind::Software) {
            if turn == 0 && number > 0 {
                let has_less = free_bytes(&adapters[0]) < free_bytes(&adapters[number]);
                let why = match &self.passed_over[0] {
                    Some(reason) => reason.to_string(),
                    None if has_less => "it has less memory free".to_owned(),
                    None => "it comes later among the visible devices".to_owned(),
                };
                events.note(format!("Using --device {number}. --device 0 is passed over, because {why}."));
            }
            return Ok(Some(number));
        }
        let is_a_cause = |reason: &&PassedOver| !matches!(reason, PassedOver::SameCard(_));
        let mut causes = self.passed_over.iter().enumerate();
        let fallback = best.filter(|_| wanted == Device::Gpu);
        let Some((number, reason)) =
            causes.find_map(|(number, reason)| Some((number, reason.as_ref().filter(is_a_cause)?)))
        else {
            return Ok(fallback);
        };
        let cause = format!("{} is passed over, because {reason}", adapters[number].name);
        let next_step = format!("--device {number} takes it all the same");
        if wanted == Device::Gpu && fallback.is_none() {
            return Err(Error::bad_input(place, cause, next_step));
        }
        let instead = if fallback.is_some() { "a software driver" } else { "the CPU" };
        events.warn(format!("{cause}, so willfit uses {instead}. {next_step}."));
        Ok(fallback)
    }
}

fn free_bytes(adapter: &AdapterInfo) -> Option<u64> {
    adapter.free_bytes.or(adapter.total_bytes)
}

/// Of a card's drivers, one with cooperative matrices is kept, then one that knows its address, then the first.
fn duplicates(adapters: &[AdapterInfo]) -> Vec<Option<PassedOver>> {
    let same_card = |a: &AdapterInfo, b: &AdapterInfo| match (&a.pci_address, &b.pci_address) {
        (Some(first), Some(second)) => first == second,
        _ => (a.vendor, a.model) == (b.vendor, b.model) && (a.backend, &a.driver) != (b.backend, &b.driver),
    };
    let mut preferred: Vec<_> = (0..adapters.len()).collect();
    preferred.sort_by_key(|&i| (!adapters[i].features.cooperative_matrices, adapters[i].pci_address.is_none()));
    let mut reasons = vec![None; adapters.len()];
    for (place, &number) in preferred.iter().enumerate() {
        let kept = preferred[..place].iter().filter(|&&other| reasons[other].is_none());
        let twin = kept.copied().find(|&other| same_card(&adapters[other], &adapters[number]));
        reasons[number] = twin.map(PassedOver::SameCard);
    }
    reasons
}

/// The cards that a list of indices or UUIDs names, in its order. As in CUDA, it ends at an entry that names none.
fn named_by(list: &str, cards: &[usize], adapters: &[AdapterInfo]) -> Vec<usize> {
    let find = |entry: &str| {
        if let Ok(index) = entry.parse::<usize>() {
            return cards.get(index).copied();
        }
        let starts_so = |uuid: &String| uuid.to_lowercase().starts_with(&entry.to_lowercase());
        let mut matching = cards.iter().filter(|&&number| adapters[number].uuid.as_ref().is_some_and(starts_so));
        matching.next().copied().filter(|_| entry.len() > "GPU-".len() && matching.next().is_none())
    };
    list.split(',').map(str::trim).map_while(find).collect()
}
