//! A step's rows into micro-batches.

use willfit_data::Row;
use willfit_graph::{Feed, Random};

/// The longest row first, each into the first micro-batch that has room. A row's dropout follows from `noise` and its
/// place in `rows`, so it does not depend on the packing.
pub(crate) fn pack(rows: &[Row], capacity: u32, noise: Random) -> Vec<Feed> {
    let mut rows: Vec<_> = (0..).zip(rows).collect();
    rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.input_ids.len()));
    let mut feeds: Vec<Feed> = Vec::new();
    for (place, row) in rows {
        let has_room = |feed: &Feed| feed.tokens.len() + row.input_ids.len() <= capacity as usize;
        let index = feeds.iter().position(has_room).unwrap_or(feeds.len());
        feeds.resize_with(feeds.len().max(index + 1), Feed::default);
        feeds[index].push_row(&row.input_ids, &row.labels, noise.fork(place));
    }
    feeds
}
