//! Finds a plan's ops by their moments on the map.

use std::ops::Range;

use crate::anatomy::{Anatomy, Spot, Step};
use crate::map::Layout;

/// A plan's ops in the order in which they run.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    pub layout: &'a Layout,
    pub anatomy: &'a Anatomy,
}

impl<'a> Walk<'a> {
    pub fn step(&self, moment: usize) -> &'a Step {
        &self.anatomy.steps[self.layout.moments[moment].time as usize]
    }

    pub fn phase(&self, name: &str) -> Range<usize> {
        self.layout.phases.iter().find(|phase| phase.0 == name).map_or(0..0, |phase| phase.1.clone())
    }

    /// The moments of a layer's turn in a phase. A nested recomputation has two, of which this is the last.
    pub fn turn(&self, phase: &str, net: usize, layer: u32) -> Option<Range<usize>> {
        let is_of_net = |span: &Range<usize>| span.clone().any(|at| self.step(at).spot.is_some_and(|it| it.net == net));
        let phase = self.phase(phase);
        let mut turns = self.layout.turns.iter().filter(|turn| turn.0 == layer && phase.contains(&turn.1.start));
        turns.rfind(|turn| is_of_net(&turn.1)).map(|turn| turn.1.clone())
    }

    /// The part that makes a block, or first reads one that lasts.
    pub fn maker(&self, block: usize) -> Option<Spot> {
        let block = &self.layout.blocks[block];
        block.live.clone().map(|at| self.step(at)).filter(|step| step.uses(block.tensor)).find_map(|step| step.spot)
    }
}
