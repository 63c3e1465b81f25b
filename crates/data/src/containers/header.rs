//! Which row of a table is its header. All above it is passed over, so a wrong choice would lose rows.

use std::collections::BTreeSet;

use csv::ByteRecord;

use super::cursor::is_line_end;
use super::records::records;
use crate::Columns;
use crate::encoding::utf8;
use crate::error::{Fault, excerpt};
use crate::shapes::names::is_known;
use crate::shapes::{NAME_COLUMNS, plain_name};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// For a table of one column, whose delimiter cannot be told: a byte that UTF-8 never has.
const NO_DELIMITER: u8 = 0xff;
/// How many rows of titles and notes may stand above the header.
const MAX_ROWS_ABOVE: usize = 50;
/// With more, a `.txt` file is a text that quotes a table.
const MAX_TITLES_IN_TEXT: usize = 3;
/// The rows below a header that are compared with it.
const SAMPLE_ROWS: usize = 20;
const MAX_NAME_BYTES: usize = 100;

pub(super) struct Header {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// In bytes, from the start of the file.
    pub end: usize,
    /// Typed by hand as `a, b`, so the spaces are not part of the cells.
    pub spaced: bool,
    titles: usize,
    /// Whether it has several columns, and so have most of the rows below.
    fits_rows: bool,
}

/// How a row further down is like the header.
pub(super) enum Kin {
    Same,
    /// The header of another table, joined to this one.
    Other,
}

impl Header {
    /// The first row that names columns to train on and has only titles above it, under the delimiter that gives it
    /// the most cells. A title such as `Text` yields to a header of several columns.
    pub fn find(head: &[u8], columns: &Columns) -> Result<Self, Fault> {
        let mut headers = Vec::new();
        for delimiter in DELIMITERS {
            let rows: Vec<_> = records(head, delimiter).take(MAX_ROWS_ABOVE + 1 + SAMPLE_ROWS).collect();
            let places = 0..rows.len().min(MAX_ROWS_ABOVE + 1);
            headers.extend(places.filter_map(|at| Self::at(head, delimiter, &rows, at, columns)));
        }
        let rank = |header: &Self| (header.end, usize::MAX - header.names.len());
        headers.sort_by_key(rank);
        let is_title = headers.first().is_some_and(|first| first.width() == 1);
        let chosen = headers.iter().position(|header| !is_title || header.fits_rows).unwrap_or(0);
        if let Some(header) = headers.into_iter().nth(chosen) {
            return Ok(header);
        }
        let first = utf8(first_line(head))?;
        let cause = format!("no header names {}; the first line is `{}`", columns.wanted(), excerpt(first));
        let is_named_below = DELIMITERS.into_iter().any(|delimiter| {
            let mut rows = records(head, delimiter).take(MAX_ROWS_ABOVE + 1);
            rows.any(|(row, _)| cells(&row).is_some_and(|cells| columns.recognise(cells.into_iter().map(bare))))
        });
        let or_titles = " (if that is a title, remove the lines above the header)";
        Err(Fault::new(if is_named_below { cause + or_titles } else { cause }, NAME_COLUMNS))
    }

    fn at(head: &[u8], delimiter: u8, rows: &[(ByteRecord, usize)], at: usize, columns: &Columns) -> Option<Self> {
        let (row, end) = &rows[at];
        let cells = cells(row).filter(|cells| columns.recognise(cells.iter().copied().map(bare)))?;
        let above: Vec<_> = rows[..at].iter().map(|(row, _)| row).filter(|row| filled(row) > 0).collect();
        // In one column, titles look like rows, so only one is believed.
        let is_data = filled(row) == 1 && above.len() > 1
            || above.iter().any(|other| filled(other) > 1 && width(other) >= filled(row))
            || !above.is_empty() && DELIMITERS.iter().any(|&other| other != delimiter && is_grid(&head[..*end], other));
        let below: Vec<_> = rows[at + 1..].iter().map(|(row, _)| row).take(SAMPLE_ROWS).collect();
        let fitting = below.iter().filter(|other| other.len() >= width(row) && width(other) <= row.len()).count();
        let spaced = cells.len() > 1 && cells[1..].iter().all(|cell| cell.starts_with(' '));
        (!is_data).then(|| Self {
            delimiter: if cells.len() == 1 { NO_DELIMITER } else { delimiter },
            names: cells.iter().map(|cell| plain_name(bare(cell))).collect(),
            end: *end,
            spaced: spaced && !cells[0].starts_with(' '),
            titles: above.len(),
            fits_rows: width(row) > 1 && fitting > 0 && 2 * fitting >= below.len(),
        })
    }

    /// `None` for a row of data.
    pub fn kin(&self, cells: &[&str], columns: &Columns) -> Option<Kin> {
        if cells.iter().any(|cell| cell.len() >= MAX_NAME_BYTES) {
            return None;
        }
        let mut names = Vec::from_iter(cells.iter().map(|cell| plain_name(bare(cell.trim_start_matches('\u{feff}')))));
        while names.pop_if(|name| name.is_empty()).is_some() {}
        if names == self.names[..self.width()] {
            return Some(Kin::Same);
        }
        names.retain(|name| !name.is_empty());
        let is_name = |name: &String| name.contains(char::is_alphabetic) && name.split('_').count() <= 3;
        let is_own = |name: &String| self.names.contains(name);
        let known = BTreeSet::from_iter(names.iter().filter(|name| is_own(name) || is_known(name)));
        let is_header = names.iter().all(is_own)
            || names.iter().all(|name| is_own(name) || is_name(name))
                && columns.recognise(names.iter().map(String::as_str));
        (known.len() > 1 && is_header).then_some(Kin::Other)
    }

    /// Up to the last column with a name.
    pub fn width(&self) -> usize {
        self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The header of a table that was saved as `.txt`, or `None` for a text, which may have commas and the word `text` too.
pub(super) fn in_text(head: &[u8], columns: &Columns) -> Result<Option<Header>, Fault> {
    let Ok(header) = Header::find(head, columns) else {
        let kinds = [(b'\t', "tab"), (b',', "comma"), (b';', "semicolon")];
        if let Some((_, kind)) = kinds.into_iter().find(|&(delimiter, _)| is_unknown_table(head, delimiter)) {
            let cause = format!("this is a {kind}-separated table, and no header names {}", columns.wanted());
            let next_step =
                "Name them with flags such as --prompt-column, or rename the file .md to train it as one text";
            return Err(Fault::new(cause, next_step));
        }
        return Ok(None);
    };
    let is_markdown = header.delimiter == b'|' && header.names[0].is_empty();
    let are_names = header.delimiter == b'\t' || header.names.iter().all(|name| name.split('_').count() <= 2);
    let is_table = header.fits_rows && header.titles <= MAX_TITLES_IN_TEXT || header.titles == 0 && are_names;
    Ok((is_table && header.width() > 1 && !is_markdown).then_some(header))
}

/// Verse can have a comma in every line, but not a first line of short names with no space after its commas.
fn is_unknown_table(head: &[u8], delimiter: u8) -> bool {
    let rows: Vec<_> = records(head, delimiter).take(SAMPLE_ROWS).map(|(row, _)| row).collect();
    let is_name =
        |cell: &str| !cell.starts_with(' ') && cell.split(' ').count() <= 3 && !cell.ends_with(['.', '?', '!']);
    let has_names = || cells(&rows[0]).is_some_and(|cells| filled(&rows[0]) > 1 && cells.into_iter().all(is_name));
    let is_filled = rows.iter().filter(|row| filled(row) > 1).count() > 2;
    is_filled && is_grid(head, delimiter) && (delimiter == b'\t' || has_names())
}

/// Whether the first rows all have the same number of cells, and several.
fn is_grid(bytes: &[u8], delimiter: u8) -> bool {
    let mut lengths = records(bytes, delimiter).take(SAMPLE_ROWS).map(|(row, _)| row.len());
    lengths.next().is_some_and(|first| first > 1 && lengths.all(|length| length == first))
}

fn cells(row: &ByteRecord) -> Option<Vec<&str>> {
    row.iter().map(|cell| str::from_utf8(cell).ok()).collect()
}

fn bare(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// Up to the last filled cell.
fn width(row: &ByteRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| cell.trim_ascii().is_empty()).count()
}

fn first_line(head: &[u8]) -> &[u8] {
    head.trim_ascii_start().split(|&byte| is_line_end(byte)).next().unwrap_or_default()
}
