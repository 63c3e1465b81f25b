//! Which rows each step trains. There is no state to save: a resumed run asks for its step.

use willfit_graph::Random;

const FEISTEL_ROUNDS: u64 = 12;

#[derive(Clone, Copy, Debug)]
pub struct Order {
    rows: usize,
    batch: usize,
    shuffle: Option<Random>,
}

impl Order {
    /// # Panics
    /// If `rows` or `batch` is zero.
    pub fn new(rows: usize, batch: usize, seed: u64, shuffle: bool) -> Self {
        assert!(rows > 0 && batch > 0, "an order needs rows and a batch size");
        Self { rows, batch, shuffle: shuffle.then(|| Random::new(seed).named("order")) }
    }

    /// The last step of an epoch may have fewer rows than the others.
    pub fn steps_per_epoch(&self) -> usize {
        self.rows.div_ceil(self.batch)
    }

    pub fn rows_of_step(&self, step_from_0: usize) -> Vec<usize> {
        let epoch = step_from_0 / self.steps_per_epoch();
        let first = step_from_0 % self.steps_per_epoch() * self.batch;
        let positions = (first..self.rows).take(self.batch);
        match self.shuffle {
            Some(random) => positions.map(|at| permute(at, self.rows, random.fork(epoch as u64))).collect(),
            None => positions.collect(),
        }
    }
}

/// One entry of a random permutation of `0..count`, without making the rest: a Feistel network permutes a
/// power-of-four range, and is applied again until the value falls inside `count`.
pub(crate) fn permute(index: usize, count: usize, random: Random) -> usize {
    let half_bits = count.ilog2() / 2 + 1;
    let half_mask = (1 << half_bits) - 1;
    let mut value = index as u64;
    loop {
        for round in 0..FEISTEL_ROUNDS {
            let (high, low) = (value >> half_bits, value & half_mask);
            value = (low << half_bits) | (high ^ (random.fork(round).bits(low) & half_mask));
        }
        if value < count as u64 {
            return value as usize;
        }
    }
}
