//! A step's rows, or a validation's, into micro-batches.

use std::ops::Range;

use willfit_data::Row;
use willfit_graph::{Feed, Rank};
use willfit_ops::Random;

/// Validation packs at most this many rows at a time, and this many tokens for each rank, so that its feeds stay small.
const VALIDATION_ROWS: usize = 256;
pub(crate) const VALIDATION_TOKENS: u32 = 1 << 17;

/// The runs of rows that are packed together. However long the rows are, a run has one for each rank.
pub(crate) fn validation_groups(lengths: &[u32], ranks: u32) -> impl Iterator<Item = Range<usize>> {
    let (mut first, most_tokens) = (0, u64::from(ranks) * u64::from(VALIDATION_TOKENS));
    std::iter::from_fn(move || {
        let mut tokens = 0;
        let fitting = lengths[first..].iter().take(VALIDATION_ROWS).take_while(|&&length| {
            tokens += u64::from(length);
            tokens <= most_tokens
        });
        let group = first..lengths.len().min(first + fitting.count().max(ranks as usize));
        first = group.end;
        (!group.is_empty()).then_some(group)
    })
}

/// The longest row first, each into the first micro-batch that has room. A row's dropout follows from `noise` and its
/// place in `rows`, so it does not depend on the packing. Among ranks, each row goes to the one that has the fewest
/// tokens so far.
pub(crate) fn pack(rows: &[Row], rank: Option<Rank>, capacity: u32, noise: Random) -> Vec<Feed> {
    let mut rows: Vec<_> = (0..).zip(rows).collect();
    rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.input_ids.len()));
    if let Some(Rank { index, count }) = rank {
        let mut tokens = vec![0; count as usize];
        rows.retain(|(_, row)| {
            let (taker, taken) = (0..).zip(&mut tokens).min_by_key(|(_, taken)| **taken).expect("there are ranks");
            *taken += row.input_ids.len();
            taker == index
        });
    }
    // The sizes come first, so that no feed has more room than the plan counts.
    let (mut sizes, mut homes) = (Vec::new(), Vec::with_capacity(rows.len()));
    for (_, row) in &rows {
        let has_room = |size: &usize| size + row.input_ids.len() <= capacity as usize;
        let home = sizes.iter().position(has_room).unwrap_or(sizes.len());
        sizes.resize(sizes.len().max(home + 1), 0);
        sizes[home] += row.input_ids.len();
        homes.push(home);
    }
    let mut feeds = vec![Feed::default(); sizes.len()];
    for (feed, size) in feeds.iter_mut().zip(sizes) {
        feed.text.tokens.reserve_exact(size);
        feed.text.noise.reserve_exact(size);
    }
    for ((place, row), home) in rows.into_iter().zip(homes) {
        feeds[home].push_row(&row.input_ids, &row.labels, noise.fork(place));
    }
    feeds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_dealt_tokens_and_not_rows() {
        let rows = [2, 3, 12, 4, 3].map(|length| Row { input_ids: vec![1; length], labels: vec![1; length] });
        let tokens = |index, count| {
            let feeds = pack(&rows, Some(Rank { index, count }), 12, Random::new(0));
            feeds.iter().map(|feed| feed.text.end()).collect::<Vec<_>>()
        };
        assert_eq!([tokens(0, 2), tokens(1, 2)], [[12], [12]]);
        assert_eq!([tokens(0, 3), tokens(1, 3), tokens(2, 3)], [[12], [6], [6]]);
        assert_eq!(tokens(5, 6), [0; 0]);
    }

    #[test]
    fn validation_takes_every_row_once_in_groups_of_bounded_size() {
        let groups = |lengths: &[u32], ranks| Vec::from_iter(validation_groups(lengths, ranks));
        assert_eq!(groups(&[7; 600], 1), [0..256, 256..512, 512..600]);
        assert_eq!(groups(&[70_000, 60_000, 2000, 900_000, 5], 1), [0..2, 2..3, 3..4, 4..5]);
        assert_eq!(groups(&[900_000; 5], 2), [0..2, 2..4, 4..5]);
    }
}
