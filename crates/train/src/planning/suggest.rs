//! When nothing fits: the changes that would. Each is planned, and none is applied.

use serde::Serialize;

use super::{Lengths, Problem, Task};
use crate::{Method, Offload, Optimizer, Quantize, Recompute, Settings};

/// A change of settings whose plan fits.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// What to add to the command, in place of any earlier value.
    pub flags: String,
    /// Whether it changes what is trained, and not only how fast.
    pub lossy: bool,
    /// What it gives up.
    pub effect: String,
    /// Of the plan with this change.
    pub device_bytes: u64,
    /// Of the plan with this change.
    pub host_bytes: u64,
}

#[derive(Clone)]
struct Change {
    settings: Settings,
    effect: String,
    lossy: bool,
}

impl Change {
    fn lossy(effect: &str, set: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        set(&mut settings);
        Self { settings, effect: effect.to_owned(), lossy: true }
    }

    fn exact(effect: &str, set: impl FnOnce(&mut Settings)) -> Self {
        Self { lossy: false, ..Self::lossy(effect, set) }
    }

    fn and(&self, other: &Self) -> Self {
        let (settings, effect) =
            (self.settings.overridden_by(&other.settings), format!("{}; {}", self.effect, other.effect));
        Self { settings, effect, lossy: self.lossy || other.lossy }
    }
}

impl Problem {
    pub(super) fn suggestions(&self, settings: &Settings) -> Vec<Suggestion> {
        let fits = |change: &Change| self.can_fit(&settings.overridden_by(&change.settings));
        let ladders = self.ladders(settings);
        let mut changes: Vec<Change> =
            ladders.iter().flat_map(|ladder| ladder.iter().filter(|step| fits(step)).take(2)).cloned().collect();
        let alone_is_enough = changes.iter().any(|change| change.lossy);
        changes.extend(self.longest_rows(settings));
        if !alone_is_enough {
            // Pile the changes up until they are enough, with shorter rows as the last resort.
            let mut pile: Option<Change> = None;
            for strongest in ladders.iter().filter_map(|ladder| ladder.last()).filter(|change| change.lossy) {
                pile = Some(pile.map_or(strongest.clone(), |pile| pile.and(strongest)));
                if pile.as_ref().is_some_and(fits) {
                    break;
                }
            }
            changes.extend(pile.and_then(|pile| match fits(&pile) {
                true => Some(pile),
                false => Some(pile.and(&self.longest_rows(&settings.overridden_by(&pile.settings))?)),
            }));
        }
        changes.into_iter().filter_map(|change| self.price(settings, change)).collect()
    }

    /// For each kind of change, its degrees from the mildest on.
    fn ladders(&self, settings: &Settings) -> Vec<Vec<Change>> {
        let trains = self.task.trains();
        let mut ladders = Vec::new();
        let mut offer = |applies: bool, ladder: Vec<Change>| ladders.extend(applies.then_some(ladder));

        let slower = "the same result, more slowly";
        let restricted = !matches!(settings.offload[..], [] | [Offload::Auto]);
        offer(restricted, vec![Change::exact(slower, |s| s.offload = vec![Offload::Auto])]);
        let pinned = settings.recompute.unwrap_or_default() != Recompute::Auto;
        offer(pinned, vec![Change::exact(slower, |s| s.recompute = Some(Recompute::Auto))]);

        let full = trains && settings.is_full();
        let lora = Change::lossy("trains an adapter, not every weight", |s| s.method = Some(Method::Lora));
        let degrees = [
            (Quantize::Bf16, "rounds the frozen weights to 16 bits"),
            (Quantize::Int8, "rounds the frozen weights to 8 bits"),
            (Quantize::Nf4, "rounds the frozen weights to 4 bits"),
        ];
        let current = degrees.iter().position(|(degree, _)| Some(*degree) == settings.quantize);
        let quantised = degrees[current.map_or(0, |index| index + 1)..].iter();
        let quantised = quantised.map(|&(degree, effect)| Change::lossy(effect, |s| s.quantize = Some(degree)));
        offer(full, [lora.clone()].into_iter().chain(quantised.clone().map(|change| lora.and(&change))).collect());
        offer(!full, quantised.collect());

        let adamw = settings.optimizer.unwrap_or_default() == Optimizer::AdamW;
        let narrow =
            Change::lossy("keeps the optimizer's moments in 8 bits", |s| s.optimizer = Some(Optimizer::AdamW8Bit));
        offer(trains && adamw, vec![narrow]);
        offer(
            trains && settings.ema().is_some(),
            vec![Change::lossy("keeps no moving average", |s| s.ema = Some(0.0))],
        );

        let reshapable = trains && !full && settings.adapter.is_none();
        let ranks =
            std::iter::successors(Some(settings.rank() / 2), |rank| Some(rank / 2)).take_while(|&rank| rank >= 4);
        offer(
            reshapable,
            ranks.map(|rank| Change::lossy("trains a smaller adapter", |s| s.rank = Some(rank))).collect(),
        );
        ladders
    }

    /// The highest length limit that fits.
    fn longest_rows(&self, settings: &Settings) -> Option<Change> {
        let fits = |length| self.can_fit(&Settings { max_length: Some(length), ..settings.clone() });
        let useful = self.lengths.iter().chain(&self.eval_lengths).map(|lengths| lengths.shortest_useful);
        let (mut fitting, mut too_long) = (useful.fold(2, u32::max), self.workload(settings).longest_row);
        if fitting >= too_long || !fits(fitting) {
            return None;
        }
        while too_long - fitting > 1 {
            let middle = fitting.midpoint(too_long);
            *if fits(middle) { &mut fitting } else { &mut too_long } = middle;
        }
        let effect = match (&self.lengths, self.task) {
            (_, Task::Chat) => "ends conversations sooner".to_owned(),
            (None, _) => "cuts longer rows".to_owned(),
            (Some(Lengths { rows, .. }), _) => {
                format!("cuts {} of {} rows", rows.iter().filter(|&&row| row > fitting).count(), rows.len())
            }
        };
        Some(Change::lossy(&effect, |s| s.max_length = Some(fitting)))
    }

    fn can_fit(&self, settings: &Settings) -> bool {
        let Ok(graph) = self.graph(settings) else { return false };
        self.request(settings, &graph).is_ok_and(|request| request.can_fit().unwrap_or(false))
    }

    fn price(&self, settings: &Settings, change: Change) -> Option<Suggestion> {
        let settings = settings.overridden_by(&change.settings);
        let graph = self.graph(&settings).ok()?;
        let choice = self.request(&settings, &graph).ok()?.fit().ok().filter(|choice| choice.fits())?;
        Some(Suggestion {
            flags: change.settings.to_flags().join(" "),
            lossy: change.lossy,
            effect: change.effect,
            device_bytes: choice.plan.device_bytes(),
            host_bytes: choice.host_bytes,
        })
    }
}
