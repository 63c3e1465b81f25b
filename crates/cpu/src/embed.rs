//! The embedding table, one piece of the vocabulary at a time.

use willfit_ops::Token;

use crate::math::add_scaled;
use crate::threads::for_rows;
use crate::view::{View, ViewMut};
use crate::weights::Weights;

/// The token's row in a piece of the table, if that piece holds it.
fn table_row(token: &Token, first_id: u32, table_rows: usize) -> Option<usize> {
    token.id.checked_sub(first_id).map(|row| row as usize).filter(|&row| row < table_rows)
}

pub fn forward(tokens: View, table: Weights, y: ViewMut, first_id: u32, scale: f32) {
    for_rows([y], |i, [y]| {
        if let Some(row) = table_row(tokens.record(i), first_id, table.rows) {
            table.widen(row, 0, y);
            y.iter_mut().for_each(|y| *y *= scale);
        }
    });
}

/// On one thread, since tokens may share a row.
pub fn backward(tokens: View, dy: View, mut d_table: ViewMut, first_id: u32, scale: f32) {
    for i in 0..dy.rows() {
        if let Some(row) = table_row(tokens.record(i), first_id, d_table.rows()) {
            add_scaled(d_table.row(row), scale, dy.row(i));
        }
    }
}
