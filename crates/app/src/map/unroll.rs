//! A program's ops in the order in which they run, with each layer loop written out.

use std::collections::HashMap;
use std::ops::Range;

use willfit_graph::{LaneId, Loop, Operand, Statement, TEXT};

use super::layout::Moment;

#[derive(Default)]
pub struct Unrolled {
    pub time: u32,
    pub moments: Vec<Moment>,
    pub turns: Vec<(u32, Range<usize>)>,
    pub stacks: Vec<(LaneId, Range<usize>)>,
    /// The times of each layer loop, and its moments.
    loops: Vec<(Range<u32>, Range<usize>)>,
    /// By tensor and layer.
    pub uses: HashMap<(usize, Option<u32>), Range<usize>>,
}

impl Unrolled {
    pub fn visit(&mut self, body: &[Statement], layer: Option<u32>) {
        for statement in body {
            match statement {
                Statement::Op(op) => self.push(op.name(), &op.operands(), layer),
                Statement::Transfer { from, to, .. } => self.push("Transfer", &[from, to], layer),
                Statement::Loop(Loop::Layers(layers) | Loop::JoinedLayers(layers), body) => {
                    self.unroll(layers.numbers().iter().copied(), body)
                }
                Statement::Loop(Loop::LayersReversed(layers), body) => {
                    self.unroll(layers.numbers().iter().copied().rev(), body)
                }
                Statement::Loop(Loop::IfLayer(layers), body) if !layer.is_some_and(|now| layers.contains(now)) => {
                    self.time += Statement::count(body);
                }
                Statement::Loop(_, body) => self.visit(body, layer),
            }
        }
    }

    fn unroll(&mut self, layers: impl Iterator<Item = u32>, body: &[Statement]) {
        let (start, opening) = (self.time, self.moments.len());
        for layer in layers {
            let first = self.moments.len();
            self.time = start;
            self.visit(body, Some(layer));
            self.turns.push((layer, first..self.moments.len()));
        }
        self.loops.push((start..self.time, opening..self.moments.len()));
        self.stacks.extend(lane_of(body).map(|lane| (lane, opening..self.moments.len())));
    }

    fn push(&mut self, op: &'static str, operands: &[&Operand], layer: Option<u32>) {
        let now = self.moments.len();
        for operand in operands {
            self.uses.entry((operand.tensor.0, layer)).or_insert(now..now).end = now + 1;
        }
        self.moments.push(Moment { op: op.into(), time: self.time, layer });
        self.time += 1;
    }

    /// For each of the plan's times, the moments from its first turn to its last. Loading has none.
    pub fn by_time(&self) -> Vec<Vec<usize>> {
        let mut by_time = vec![Vec::new(); self.time as usize];
        for (index, moment) in self.moments.iter().enumerate() {
            by_time[moment.time as usize].push(index);
        }
        by_time
    }

    /// When a lifetime holds its bytes: once, or once in each turn of the loop that it lies within.
    pub fn spans(&self, by_time: &[Vec<usize>], life: &Range<u32>) -> Vec<(Option<u32>, Range<usize>)> {
        let (starts, ends) = (&by_time[life.start as usize], &by_time[life.end as usize - 1]);
        if self.loops.iter().any(|(times, _)| times.start <= life.start && life.end <= times.end) {
            return starts.iter().zip(ends).map(|(&start, &end)| (self.moments[start].layer, start..end + 1)).collect();
        }
        let Some((&first, &last)) = starts.first().zip(ends.last()) else { return Vec::new() };
        // With several kinds of layer, a loop's first and last statements need not be the first and last to run.
        let mut span = first..last + 1;
        for (_, moments) in self.loops.iter().filter(|(times, _)| life.start <= times.start && times.end <= life.end) {
            span = span.start.min(moments.start)..span.end.max(moments.end);
        }
        vec![(None, span)]
    }
}

/// Whose layers a loop goes through. The expert's also touch the text, and the update's have no tokens.
fn lane_of(body: &[Statement]) -> Option<LaneId> {
    let lanes = body.iter().filter_map(|statement| match statement {
        Statement::Loop(Loop::Blocks(lane), _) => Some(*lane),
        Statement::Loop(_, body) => lane_of(body),
        _ => None,
    });
    lanes.max_by_key(|&lane| lane != TEXT)
}
