//! A step's rows into micro-batches.

use willfit_data::Row;
use willfit_graph::{Feed, Random, Rank};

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
    let mut feeds: Vec<Feed> = Vec::new();
    for (place, row) in rows {
        let has_room = |feed: &Feed| feed.tokens.len() + row.input_ids.len() <= capacity as usize;
        let index = feeds.iter().position(has_room).unwrap_or(feeds.len());
        feeds.resize_with(feeds.len().max(index + 1), Feed::default);
        feeds[index].push_row(&row.input_ids, &row.labels, noise.fork(place));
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
            feeds.iter().map(Feed::end).collect::<Vec<_>>()
        };
        assert_eq!([tokens(0, 2), tokens(1, 2)], [[12], [12]]);
        assert_eq!([tokens(0, 3), tokens(1, 3), tokens(2, 3)], [[12], [6], [6]]);
        assert_eq!(tokens(5, 6), [0; 0]);
    }
}
