//! Settings in the words of their controls, where the library would name flags.

use willfit_train::Settings;

use super::table::{self, Control, Field, POLICY_TEXT};
use crate::fields;
use crate::question::{HABITS, Question};

/// The flags of an export, after the words that advise them. The app has a button for only some.
const EXPORTS: [(&str, &str); 5] = [
    ("Use --format gguf", "Use “GGUF”"),
    ("Use --format merged", "Use `willfit export --format merged`"),
    ("with --format merged", "with `willfit export --format merged`"),
    ("Use --type bf16", "Use `willfit export --type bf16`"),
    ("Use --type f32", "Use `willfit export --type f32`"),
];

/// The control of a setting.
pub fn control(key: &str, is_policy: bool) -> Option<&'static Field> {
    if is_policy && key == POLICY_TEXT.key { Some(&POLICY_TEXT) } else { table::all().find(|field| field.key == key) }
}

/// The message with a control's label for each flag, and those controls.
pub fn reword(message: &str, is_policy: bool) -> (String, Vec<&'static Field>) {
    let message = EXPORTS.iter().fold(message.to_owned(), |text, (flag, words)| text.replace(flag, words));
    let mut pieces = message.split("--");
    let (mut text, mut named) = (pieces.next().unwrap_or_default().to_owned(), Vec::<&Field>::new());
    for piece in pieces {
        let end = piece.find(|it: char| !it.is_ascii_alphanumeric() && it != '-').unwrap_or(piece.len());
        // A command in backticks is for a terminal, and keeps its flags.
        let starts_word = (text.is_empty() || text.ends_with(' ')) && text.matches('`').count().is_multiple_of(2);
        if starts_word && &piece[..end] == "out" {
            text += &format!("“Run folder”{}", &piece[end..]);
            continue;
        }
        let Some(field) = control(&piece[..end].replace('-', "_"), is_policy).filter(|_| starts_word) else {
            text += &format!("--{piece}");
            continue;
        };
        text += &format!("“{}”{}", field.label, &piece[end..]);
        if named.iter().all(|other| other.key != field.key) {
            named.push(field);
        }
    }
    (text, named)
}

/// What `own` has where `other` has something else, such as `Base: NF4`.
pub fn differences(own: &Question, other: &Question, is_policy: bool) -> Vec<String> {
    let settings = values(&own.settings, is_policy).zip(values(&other.settings, is_policy));
    let settings = settings.filter(|(own, other)| own != other).map(|((label, value), _)| format!("{label}: {value}"));
    let habits = HABITS.iter().filter_map(|habit| {
        let [own, other] = [own.textbook, other.textbook].map(|mut textbook| *(habit.switch)(&mut textbook));
        (own != other).then(|| format!("{}: {}", habit.label, if own { "on" } else { "off" }))
    });
    settings.chain(habits).collect()
}

/// Each control's label, and what it shows.
pub fn values(settings: &Settings, is_policy: bool) -> impl Iterator<Item = (&'static str, String)> {
    fields::texts(settings).into_iter().filter_map(move |(key, text)| {
        let field = control(&key, is_policy)?;
        let value = match (&field.control, text.as_str()) {
            (Control::Choice(words), text) => words.iter().find(|it| it.0 == text).unwrap_or(&words[0]).1,
            (Control::Switch, "") => "off",
            (Control::Switch, _) => "on",
            (Control::Card, "") => "this computer",
            (Control::Text("auto") | Control::Ladder(_, "auto"), "") => "auto",
            (_, "") => "default",
            (_, text) => text,
        };
        Some((field.label, value.replace('\n', ",")))
    })
}
