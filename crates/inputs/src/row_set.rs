//! The two sets of rows in a run.

/// Random rows are made for this many steps, and then repeat.
pub(crate) const RANDOM_STEPS: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowSet {
    Data,
    HeldOut,
}
