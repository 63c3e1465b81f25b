//! `willfit data` for a robot policy.

use console::style;
use serde_json::{Value, json};
use willfit_train::{Event, FrameRow, RobotView};

use super::{histogram, marked, print_json};
use crate::terminal::{Failure, Terminal, count, inert};

/// Rows whose pictures are decoded at once.
const CHECKED_ROWS: usize = 64;

pub fn show(data: &RobotView, show: usize, all: bool, terminal: &Terminal) -> Result<(), Failure> {
    let ((mut lengths, trained_tokens), (cameras, side)) = (data.tokens(), data.cameras());
    let rows = lengths.len();
    if all {
        let listener = terminal.listener();
        for first in (0..rows).step_by(CHECKED_ROWS) {
            data.check_pictures(&Vec::from_iter(first..rows.min(first + CHECKED_ROWS)))?;
            listener(Event::Working(first as f64 / rows as f64));
        }
    }
    terminal.clear_bar();
    if terminal.json {
        let statistics: Value = serde_json::from_str(&data.statistics_json()).expect("it was just written");
        let report = json!({
            "rows": [], "cut": 0, "dropped": 0, "skipped": 0,
            "episodes": data.episodes(), "cameras": cameras, "norm_stats": statistics["norm_stats"],
        });
        return print_json(&report, (0..rows).map(|index| data.row(index)));
    }
    lengths.sort_unstable();
    let FrameRow { state, actions, .. } = data.row(0)?;
    let checked = if all { "All were decoded" } else { "Only the first and last were decoded; --all checks the rest" };
    let trained = match trained_tokens {
        0 => String::new(),
        _ => format!("Action tokens, {} in all, are trained and shown ⟦like this⟧.\n", count(trained_tokens)),
    };
    terminal.print(format_args!(
        "Rows: {}, one for each frame of {} episodes.\nPictures: {side} by {side}, from {}. {checked}.\n\
         State: {} values. Actions: {} steps of {} values. Both are shown normalised.\n\
         Text: {} to {} tokens.\n{}{trained}",
        count(rows as u64),
        count(data.episodes() as u64),
        inert(&cameras.join(", ")),
        state.len(),
        actions.len(),
        actions[0].len(),
        lengths[0],
        lengths[rows - 1],
        histogram(&lengths),
    ));
    // Neighbours are nearly alike, so the rows shown are spread out.
    let shown = show.min(rows);
    for index in (0..shown).map(|nth| nth * rows / shown) {
        let FrameRow { tokens, place, state, actions } = data.row(index)?;
        let numbers = |values: &[f32]| String::from_iter(values.iter().map(|value| format!(" {value:6.2}")));
        terminal.print(format_args!(
            "\n{}: {}\n{}\nState       {}\nFirst action{}\nLast action {}\n",
            style(format!("Row {}", index + 1)).bold(),
            inert(&place),
            marked(&tokens, |ids| data.decode(ids)),
            numbers(&state),
            numbers(&actions[0]),
            numbers(&actions[actions.len() - 1]),
        ));
    }
    Ok(())
}
