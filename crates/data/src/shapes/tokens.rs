//! Pre-tokenised rows.

use serde_json::Value;

use super::fields::{Fields, list, says};
use crate::error::{Fault, excerpt};
use crate::{Row, UNTRAINED};

pub(super) fn row(ids: Value, fields: &mut Fields) -> Result<Row, Fault> {
    let ids: Vec<u32> = integers("input_ids", ids, |id| id >= 0)?.into_iter().map(i32::cast_unsigned).collect();
    let same_length = |name: &str, length: usize| {
        let cause = format!("`{name}` has {length} entries and `input_ids` has {}", ids.len());
        if length == ids.len() { Ok(()) } else { Err(Fault::new(cause, "Give one for each token, not shifted")) }
    };
    if let Some((name, mask)) = fields.one_of(&["attention_mask"])? {
        let mask = list(&name, mask)?;
        same_length(&name, mask.len())?;
        if let Some(at) = mask.iter().position(|entry| entry != 1 && says(entry) != Some(true)) {
            let cause = format!("`attention_mask[{at}]` is {}, and hiding tokens is not supported", excerpt(&mask[at]));
            return Err(Fault::new(cause, "Tokenise without padding: rows may differ in length"));
        }
    }
    let labels = match fields.one_of(&["labels"])? {
        Some((name, labels)) => integers(&name, labels, |label| label >= 0 || label == UNTRAINED)?,
        None => return Ok(Row::all_trained(ids)),
    };
    same_length("labels", labels.len())?;
    Ok(Row::new(ids, labels))
}

fn integers(name: &str, values: Value, allowed: fn(i32) -> bool) -> Result<Vec<i32>, Fault> {
    let integer = |(at, value): (usize, &Value)| {
        value.as_i64().and_then(|n| i32::try_from(n).ok()).filter(|&n| allowed(n)).ok_or_else(|| {
            let cause = format!("`{name}[{at}]` is {}, not a token id", excerpt(value));
            Fault::new(cause, "Use whole numbers from 0, and -100 in `labels` where nothing is trained")
        })
    };
    list(name, values)?.iter().enumerate().map(integer).collect()
}
