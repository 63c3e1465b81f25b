//! Rows of text into micro-batches.

use std::cmp::Reverse;

use willfit_data::Row;
use willfit_graph::{Feed, Rank};
use willfit_inputs::Inputs;
use willfit_job::Result;
use willfit_ops::Random;

use crate::objective::{Batch, BatchRequest, PackedRow};

/// The request's rows, packed. The loss is divided by the number of trained tokens.
pub fn text_batch(inputs: &Inputs, request: &BatchRequest, group_rows: usize) -> Result<Batch> {
    let rows = inputs.rows(request.set, request.rows.iter().copied())?;
    let noise = Random::new(inputs.settings.seed.unwrap_or_default()).named("dropout");
    let own = own_rows(&rows, group_rows, request.rank);
    let mut batch = pack(own, request.micro_batch_tokens, noise.fork(request.step.unwrap_or(0).into()));
    // With `pack`, one row of the data is several here, and none of them is scored.
    if rows.len() == request.rows.len() {
        batch.rows.iter_mut().for_each(|row| row.index = request.rows[row.index]);
    }
    Ok(Batch { loss_terms: rows.iter().map(|row| row.trained_tokens() as f64).sum(), ..batch })
}

/// This rank's rows, in order and with their places. The longest group goes first, to the rank that has the fewest
/// tokens so far.
fn own_rows(rows: &[Row], group_rows: usize, rank: Option<Rank>) -> Vec<(u64, &Row)> {
    let Some(Rank { index, count }) = rank else { return (0..).zip(rows).collect() };
    let tokens_of = |group: &[Row]| group.iter().map(|row| row.input_ids.len()).sum::<usize>();
    let mut groups = Vec::from_iter(rows.chunks(group_rows).map(tokens_of).enumerate());
    groups.sort_by_key(|&(_, tokens)| Reverse(tokens));
    let (mut dealt, mut is_own) = (vec![0; count as usize], vec![false; groups.len()]);
    for (group, tokens) in groups {
        let (taker, taken) = (0..).zip(&mut dealt).min_by_key(|(_, taken)| **taken).expect("there are ranks");
        *taken += tokens;
        is_own[group] = taker == index;
    }
    (0..).zip(rows).filter(|&(place, _)| is_own[place as usize / group_rows]).collect()
}

/// The longest row first, each into the first micro-batch that has room. A row's dropout follows from `noise` and its
/// place, so it does not depend on the packing. The rows come back with their places as indices.
fn pack(rows: Vec<(u64, &Row)>, capacity: u32, noise: Random) -> Batch {
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by_key(|&index| Reverse(rows[index].1.input_ids.len()));
    // The sizes come first, so that no feed has more room than the plan counts.
    let (mut sizes, mut homes) = (Vec::new(), Vec::with_capacity(rows.len()));
    for (_, row) in order.iter().map(|&index| rows[index]) {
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
    let mut packed = vec![PackedRow::default(); rows.len()];
    for (index, home) in order.into_iter().zip(homes) {
        let ((place, row), first) = (rows[index], feeds[home].target_count());
        feeds[home].push_row(&row.input_ids, &row.labels, noise.fork(place));
        packed[index] = PackedRow { index: place as usize, feed: home, targets: first..feeds[home].target_count() };
    }
    Batch { feeds, rows: packed, loss_terms: 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_dealt_tokens_and_not_rows() {
        let rows = [2, 3, 12, 4, 3].map(|length| Row { input_ids: vec![1; length], labels: vec![1; length] });
        let tokens = |index, count| {
            let feeds = pack(own_rows(&rows, 1, Some(Rank { index, count })), 12, Random::new(0)).feeds;
            feeds.iter().map(|feed| feed.text.end()).collect::<Vec<_>>()
        };
        assert_eq!([tokens(0, 2), tokens(1, 2)], [[12], [12]]);
        assert_eq!([tokens(0, 3), tokens(1, 3), tokens(2, 3)], [[12], [6], [6]]);
        assert_eq!(tokens(5, 6), [0; 0]);
    }

    #[test]
    fn a_group_goes_to_one_rank() {
        let rows = [9, 2, 3, 3, 2, 2].map(|length| Row { input_ids: vec![1; length], labels: vec![1; length] });
        let places = |index| Vec::from_iter(own_rows(&rows, 2, Some(Rank { index, count: 2 })).iter().map(|own| own.0));
        assert_eq!([places(0), places(1)], [vec![0, 1], vec![2, 3, 4, 5]]);
    }
}
