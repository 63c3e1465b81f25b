//! What a plan is made for, and the budget that follows from it.

use serde::Serialize;
use willfit_graph::{Limits, Rank};
use willfit_plan::{Budget, CARDS, Card, Rates, usable_bytes};

use crate::error::did_you_mean;
use crate::{Error, Offload, Result, Settings};

/// Where a driver or a browser will not say what is free.
const ASSUMED_FREE_BYTES: u64 = 2560 << 20;
/// A plan for ranks that are not here puts this many on a machine.
const ASSUMED_CARDS_IN_MACHINE: u32 = 8;

/// A card that can be named as the `gpu` setting.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CardInfo {
    /// The setting's value.
    pub name: &'static str,
    /// Its memory less the reserve.
    pub budget_bytes: u64,
}

/// The cards that willfit can plan for without having one.
pub fn cards() -> Vec<CardInfo> {
    CARDS.iter().map(|card| CardInfo { name: card.name, budget_bytes: usable_bytes(card.size_bytes) }).collect()
}

#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub struct Hardware {
    pub name: String,
    pub limits: Limits,
    pub rates: Rates,
    /// False for the CPU executor.
    pub staged: bool,
    /// Device and host share their memory.
    pub unified: bool,
    pub free_bytes: Option<u64>,
    pub host_free_bytes: Option<u64>,
    /// Present under a launcher.
    pub sharing: Option<Sharing>,
}

/// A rank, and how many of them, itself included, draw on the same memory.
#[derive(Clone, Copy, Debug, Serialize, serde::Deserialize)]
pub struct Sharing {
    pub rank: Rank,
    pub on_machine: u32,
    pub on_device: u32,
}

impl Hardware {
    /// Of a mid-range card.
    pub(crate) const TYPICAL_RATES: Rates = Rates::gpu(25.0, 500.0);

    /// The card that `--gpu` names, or else a typical discrete one.
    pub fn imagined(settings: &Settings) -> Result<Self> {
        let card = named_card(settings)?;
        let unified = card.is_some_and(|card| card.unified);
        let host_free_bytes = match card {
            Some(card) if card.unified => Some(card.size_bytes),
            // A page has only its own small address space, whatever this machine has free.
            Some(card) if card.limits == Limits::WEBGPU => None,
            _ => crate::device::host_memory().map(|memory| memory.free_bytes),
        };
        Ok(Self {
            name: card.map_or("a discrete card", |card| card.name).to_owned(),
            limits: card.map_or(Limits::NATIVE, |card| card.limits),
            rates: card.map_or(Self::TYPICAL_RATES, |card| card.rates),
            staged: true,
            unified,
            free_bytes: card.map(|card| card.size_bytes),
            host_free_bytes,
            sharing: None,
        })
    }

    /// As launched; or else the first of `--gpus` ranks, whose plan takes the same memory as the others'.
    pub(super) fn sharing(&self, settings: &Settings) -> Option<Sharing> {
        self.sharing.or(settings.gpus.filter(|&count| count > 1).map(|count| Sharing {
            rank: Rank { index: 0, count },
            on_machine: if self.unified { 1 } else { count.min(ASSUMED_CARDS_IN_MACHINE) },
            on_device: 1,
        }))
    }

    pub(crate) fn limits(&self, settings: &Settings) -> Result<Limits> {
        let card = named_card(settings)?.map_or(self.limits, |card| card.limits);
        let most = settings.buffer_limit.map_or(u64::MAX, |size| size.0);
        let buffer_bytes = self.limits.buffer_bytes.min(card.buffer_bytes).min(most) / 256 * 256;
        Ok(Limits { binding_bytes: self.limits.binding_bytes.min(card.binding_bytes).min(buffer_bytes), buffer_bytes })
    }

    /// The budgets, and what may be offloaded.
    pub(super) fn budget(
        &self,
        settings: &Settings,
        sharing: Option<Sharing>,
    ) -> Result<(Budget, willfit_graph::Offload)> {
        let card_bytes = named_card(settings)?.map(|card| card.size_bytes);
        let [on_machine, on_device] = sharing.map_or([1; 2], |all| [all.on_machine, all.on_device].map(u64::from));
        // Each process needs a reserve of its own.
        let usable = |free_bytes: Option<u64>, ranks| usable_bytes(free_bytes.unwrap_or(ASSUMED_FREE_BYTES) / ranks);
        let host_bytes =
            settings.host_memory.map_or(usable(self.host_free_bytes, on_machine), |size| size.0 / on_machine);
        let free_bytes = card_bytes.into_iter().chain(self.free_bytes).min();
        let device_bytes = settings.memory.map_or(usable(free_bytes, on_device), |size| size.0);
        let pool_bytes = (self.unified && settings.memory.is_none()).then(|| usable(self.host_free_bytes, on_machine));
        let device_bytes = device_bytes.min(pool_bytes.unwrap_or(u64::MAX));
        let may_offload = match &settings.offload[..] {
            // Within one pool offloading frees nothing, so only a user who names both a budget and a list gets it.
            [] if self.unified => willfit_graph::Offload::NONE,
            _ if pool_bytes.is_some() => willfit_graph::Offload::NONE,
            [] | [Offload::Auto] => willfit_graph::Offload::ALL,
            list => super::offload_set(list),
        };
        Ok((Budget { device_bytes, host_bytes, pool_bytes }, may_offload))
    }
}

fn named_card(settings: &Settings) -> Result<Option<&'static Card>> {
    let Some(name) = &settings.gpu else { return Ok(None) };
    // So that `4090` and `NVIDIA GeForce RTX 4090` both name the rtx-4090.
    let brands = ["nvidia", "geforce", "tesla", "amd", "radeon", "intel", "apple", "rtx", "rx", "arc"];
    let plain = |name: &str| {
        let letters = name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        brands.iter().fold(letters.as_str(), |rest, brand| rest.strip_prefix(brand).unwrap_or(rest)).to_owned()
    };
    CARDS.iter().find(|card| plain(card.name) == plain(name)).map(Some).ok_or_else(|| {
        let nearest = did_you_mean(name, CARDS.iter().map(|card| card.name)).map(|text| text + "; ");
        let next_step =
            format!("{}`willfit devices` lists them, and --memory plans for any other", nearest.unwrap_or_default());
        Error::bad_input(format!("--gpu {name}"), "it is not a known card", next_step)
    })
}
