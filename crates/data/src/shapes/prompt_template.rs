//! A prompt made from several of a row's columns.

use serde_json::Value;

use super::fields::{Fields, wording};
use crate::error::Fault;
use crate::{Place, Result};

/// Text with the names of columns in braces, as in Python's `str.format`.
#[derive(Clone, Debug)]
pub struct PromptTemplate {
    /// Each column, with the text before it.
    pieces: Vec<(String, String)>,
    ending: String,
}

impl PromptTemplate {
    /// `\n` is a line break, since neither a shell's quotes nor a form's one line can easily hold one.
    pub fn parse(template: &str) -> Result<Self> {
        const ESCAPES: [(&str, char); 4] = [("{{", '{'), ("}}", '}'), ("\\\\", '\\'), ("\\n", '\n')];
        let refuse = |cause: &str| {
            let next_step = "Put each column's name in single braces, as in '{context}\\n\\n{question}', and double any other brace";
            Fault::new(cause, next_step).at(Place::whole("--prompt-template"))
        };
        let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), template);
        while let Some(next) = rest.chars().next() {
            if let Some((written, meant)) = ESCAPES.iter().find(|(written, _)| rest.starts_with(written)) {
                text.push(*meant);
                rest = &rest[written.len()..];
            } else if next == '{' || next == '}' {
                let named = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
                let named = named.filter(|(name, _)| !name.trim().is_empty() && !name.contains(['{', '"']));
                let (name, after) = named.ok_or_else(|| refuse("it has a brace that is not around a column's name"))?;
                pieces.push((std::mem::take(&mut text), name.to_owned()));
                rest = after;
            } else {
                text.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        if pieces.is_empty() { Err(refuse("it names no column")) } else { Ok(Self { pieces, ending: text }) }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &String> {
        self.pieces.iter().map(|(_, column)| column)
    }

    /// Takes the columns from the row. `None` if all of them are empty.
    pub(super) fn fill(&self, row: &mut Fields) -> Result<Option<String>, Fault> {
        let (mut prompt, mut cells) = (String::new(), Vec::<(String, String)>::new());
        for (text, column) in &self.pieces {
            let (name, cell) = row.named(column)?;
            // A column that is named again has been taken already.
            let cell = match (cells.iter().find(|(earlier, _)| *earlier == name), cell) {
                (Some((_, cell)), _) => cell.clone(),
                (None, Value::Number(number)) => number.to_string(),
                (None, cell) => wording(&name, cell)?,
            };
            prompt.extend([text.as_str(), &cell]);
            cells.push((name, cell));
        }
        Ok(cells.iter().any(|(_, cell)| !cell.is_empty()).then(|| prompt + &self.ending))
    }
}
