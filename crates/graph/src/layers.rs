//! Sets of layers, by their numbers in a stack.

use std::fmt::{self, Debug, Formatter};
use std::ops::Range;
use std::sync::Arc;

/// In ascending order.
#[derive(Clone, PartialEq, Eq)]
pub struct Layers(Arc<[u32]>);

impl Layers {
    pub fn numbers(&self) -> &[u32] {
        &self.0
    }

    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    /// How many of these layers come before `layer`, if it is one of them.
    pub fn position(&self, layer: u32) -> Option<u32> {
        self.0.binary_search(&layer).ok().map(|index| index as u32)
    }

    pub fn contains(&self, layer: u32) -> bool {
        self.position(layer).is_some()
    }

    pub fn within(&self, range: &Range<u32>) -> Self {
        self.0.iter().copied().filter(|layer| range.contains(layer)).collect()
    }
}

impl FromIterator<u32> for Layers {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let numbers: Arc<[u32]> = numbers.into_iter().collect();
        assert!(numbers.is_sorted_by(|a, b| a < b), "layers must ascend");
        Self(numbers)
    }
}

impl From<Range<u32>> for Layers {
    fn from(range: Range<u32>) -> Self {
        range.collect()
    }
}

/// As a range where there is no gap.
impl Debug for Layers {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match (self.0.first(), self.0.last()) {
            (Some(&first), Some(&last)) if last + 1 - first == self.count() => (first..last + 1).fmt(f),
            _ => self.0.fmt(f),
        }
    }
}
