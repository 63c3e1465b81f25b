//! JSON text to values, with no key lost and within a bound on memory.

use std::cell::Cell;
use std::fmt::{self, Write};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::{Fault, excerpt};
use crate::shapes::plain_name;

/// Of lists and objects in a row. It is serde_json's own limit.
pub(crate) const MAX_NESTING: usize = 128;
/// In a row, apart from its token lists.
pub(crate) const MAX_VALUES: usize = 250_000;
/// The most that a parsed value takes beside its text: itself, its key, and the spare room in its list or object.
pub(crate) const VALUE_BYTES: usize = 256;
const TOKEN_LISTS: [&str; 6] =
    ["input_ids", "labels", "attention_mask", "token_type_ids", "position_ids", "special_tokens_mask"];
/// The key of the object that stands for a table's cell that JSON has no form for, such as a picture's bytes.
pub(crate) const NOT_TEXT: &str = "(not text)";

/// Whether a row's field has an entry for each token. Such a list is kept as JSON text, as in a table's cell.
pub(crate) fn is_token_list(name: &str) -> bool {
    TOKEN_LISTS.contains(&plain_name(name).as_str())
}

/// Writes a token list an entry at a time.
#[derive(Default)]
pub(crate) struct TokenList(String);

impl TokenList {
    pub fn push(&mut self, entry: &Value) {
        self.0 += if self.0.is_empty() { "[" } else { ", " };
        write!(self.0, "{entry}").expect("a string takes any text");
    }

    pub fn finish(self) -> Value {
        if self.0.is_empty() { Value::Array(Vec::new()) } else { Value::String(self.0 + "]") }
    }
}

/// `what` is what errors call the text.
pub(crate) fn parse(what: &str, text: &str) -> Result<Value, Fault> {
    parse_as(ValuePosition::Other, what, text)
}

pub(crate) fn parse_row(text: &str) -> Result<Value, Fault> {
    for (start, what) in [("```", "Markdown's code fence"), ("//", "a comment"), ("#", "a comment")] {
        if text.trim_start().starts_with(start) {
            return Err(Fault::new(format!("this line is {what}, which JSON does not allow"), "Remove it"));
        }
    }
    parse_as(ValuePosition::Row, "this row", text)
}

fn parse_as(position: ValuePosition, what: &str, text: &str) -> Result<Value, Fault> {
    let parsing = Parsing { what, values: Cell::new(0), fault: Cell::new(None) };
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = Seed { parsing: &parsing, position }.deserialize(&mut parser);
    let value = value.and_then(|value| parser.end().map(|()| value));
    value.map_err(|error| parsing.fault.take().unwrap_or_else(|| invalid_json(what, &error)))
}

pub(crate) fn invalid_json(what: &str, error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    // The parser counts from the start of the row, not of the file.
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    if cause.starts_with("recursion limit") {
        return Fault::new(format!("{what} nests {MAX_NESTING} or more levels deep"), "Flatten it");
    }
    let at = if error.line() == 1 { format!(" at its byte {}", error.column()) } else { String::new() };
    Fault::new(
        format!("{what} is not valid JSON: {cause}{at}"),
        "Correct it: JSON has double quotes, and no comments, NaN, trailing commas or line breaks inside strings",
    )
}

pub(crate) fn too_many_values(what: &str) -> Fault {
    let cause = format!("{what} is over the limit of {MAX_VALUES} values");
    Fault::new(cause, "Split it, or remove the fields that are not trained")
}

struct Parsing<'a> {
    what: &'a str,
    values: Cell<usize>,
    /// Why the parser was stopped, if the syntax is not to blame.
    fault: Cell<Option<Fault>>,
}

/// Where in a row a value stands.
#[derive(Clone, Copy, PartialEq)]
enum ValuePosition {
    Row,
    TokenList,
    Other,
}

#[derive(Clone, Copy)]
struct Seed<'a> {
    parsing: &'a Parsing<'a>,
    position: ValuePosition,
}

impl Seed<'_> {
    fn stop<E: de::Error>(self, fault: Fault) -> E {
        self.parsing.fault.set(Some(fault));
        E::custom("refused")
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.parsing.values.update(|count| count + 1);
        if self.parsing.values.get() > MAX_VALUES {
            return Err(self.stop(too_many_values(self.parsing.what)));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut list, mut tokens, count_before) = (Vec::new(), TokenList::default(), self.parsing.values.get());
        while let Some(entry) = entries.next_element_seed(Self { position: ValuePosition::Other, ..self })? {
            if self.position == ValuePosition::TokenList {
                tokens.push(&entry);
                self.parsing.values.set(count_before);
            } else {
                list.push(entry);
            }
        }
        Ok(if self.position == ValuePosition::TokenList { tokens.finish() } else { Value::Array(list) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            if object.contains_key(&key) {
                let cause = format!("{} has the key `{}` twice in one object", self.parsing.what, excerpt(key));
                let next_step = "Give each row, and each message, an object of its own: [{...}, {...}]";
                return Err(self.stop(Fault::new(cause, next_step)));
            }
            let position = if self.position == ValuePosition::Row && is_token_list(&key) {
                ValuePosition::TokenList
            } else {
                ValuePosition::Other
            };
            object.insert(key, members.next_value_seed(Self { position, ..self })?);
        }
        Ok(Value::Object(object))
    }
}
