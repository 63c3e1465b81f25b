//! Looking tokens up in one piece of a table.

use willfit_ops::{Op, Token};

use crate::rig::{KEPT, Rig, WEIGHT_TYPES, expect};
use crate::tensor::{Tensor, dot};

const SCALE: f32 = 1.75;

/// Tokens that repeat, and that fall on both sides of the piece or have no id; and each one's row in the piece.
fn tokens(rig: &Rig, count: usize, first_id: u32, table_rows: usize) -> (Tensor, Vec<Option<usize>>) {
    let first = first_id as usize;
    let id = |i| if i % 7 == 2 { u32::MAX as usize } else { rig.int(first.saturating_sub(2)..=first + table_rows + 1) };
    let ids: Vec<_> = (0..count).map(id).collect();
    let tokens: Vec<_> = ids.iter().map(|&id| Token { id: id as u32, ..Token::default() }).collect();
    let rows = ids.iter().map(|id| id.checked_sub(first).filter(|&row| row < table_rows)).collect();
    (Tensor::records(&tokens), rows)
}

pub fn embed(rig: &Rig) {
    for ((count, cols), first_id) in rig.shapes().into_iter().zip([0, 5, 250_000].into_iter().cycle()) {
        for dtype in WEIGHT_TYPES {
            let (table, y) = (&rig.weight(dtype, rig.int(1..=40), cols), &rig.uniform(count, cols, 1.0));
            let (tokens, rows) = &tokens(rig, count, first_id, table.rows);
            let want = y.each(|i, j| rows[i].map_or(KEPT, |row| f64::from(SCALE) * table.at(row, j)));
            rig.check(Op::Embed { tokens, table, y, first_id, scale: SCALE }, &[expect(y, want, 2e-7)]);
        }
    }
}

pub fn embed_backward(rig: &Rig) {
    for ((count, cols), first_id) in rig.shapes().into_iter().zip([0, 5, 250_000].into_iter().cycle()) {
        let (dy, d_table) = (&rig.uniform(count, cols, 1.0), &rig.uniform(rig.int(1..=40), cols, 1.0));
        let (tokens, rows) = &tokens(rig, count, first_id, d_table.rows);
        let want = d_table.each(|row, j| {
            let uses = (0..count).filter(|&i| rows[i] == Some(row)).map(|i| f64::from(SCALE) * dy.at(i, j));
            uses.reduce(|a, b| a + b).map_or(KEPT, |sum| d_table.at(row, j) + sum)
        });
        rig.check(Op::EmbedBackward { tokens, dy, d_table, first_id, scale: SCALE }, &[expect(d_table, want, 1e-5)]);
    }
}

pub fn embed_gradient(rig: &Rig) {
    let (count, table_rows, cols, first_id) = (45, 11, 37, 5);
    let (tokens, _) = &tokens(rig, count, first_id, table_rows);
    let (dy, d_table) = (&rig.uniform(count, cols, 1.0), &Tensor::full(table_rows, cols, 0.0));
    let [d_table] = rig.run(Op::EmbedBackward { tokens, dy, d_table, first_id, scale: SCALE }, [d_table]);
    rig.check_gradient("table", &rig.uniform(table_rows, cols, 1.0), &d_table, |table| {
        let y = &Tensor::full(count, cols, 0.0);
        dot(&rig.run(Op::Embed { tokens, table, y, first_id, scale: SCALE }, [y])[0].values, &dy.values)
    });
}
