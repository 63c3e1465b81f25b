//! Settings by key and as text, which is how both the form and the link hold them.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use willfit_train::Settings;

use crate::words::count;

const PATHS: [&str; 7] = ["model", "tokenizer", "adapter", "data", "eval_data", "norm_stats", "action_tokenizer"];

fn fields(settings: &Settings) -> Map<String, Value> {
    let Value::Object(fields) = json!(settings) else { unreachable!("a struct is a JSON object") };
    fields
}

/// Every key with its text, which is empty for a setting left at its default. A list has an item a line.
pub fn texts(settings: &Settings) -> Vec<(String, String)> {
    fields(settings).into_iter().map(|(key, value)| (key, text(&value))).collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(false) => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}

/// As a shell would read it, since nothing else here expands a leading `~`.
pub fn path(text: &str) -> String {
    let text = text.trim();
    match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest).display().to_string(),
        None => text.to_owned(),
    }
}

/// The inverse of [`texts`], for one key.
pub fn set(settings: &mut Settings, key: &str, text: &str) -> Result<(), String> {
    set_among(&mut settings.given(), key, text).map(|read| *settings = read)
}

/// Changes the settings that are `given`, and reads them. Those are few, which matters since lessons do this in each frame.
fn set_among(given: &mut Map<String, Value>, key: &str, text: &str) -> Result<Settings, String> {
    static UNSET: LazyLock<Map<String, Value>> = LazyLock::new(|| fields(&Settings::default()));
    let expanded = PATHS.contains(&key).then(|| Vec::from_iter(text.lines().map(path)).join("\n"));
    let text = expanded.as_deref().unwrap_or(text).trim();
    let unset = UNSET.get(key).cloned().ok_or("there is no such setting")?;
    // Paths and prompts may hold commas.
    let separators: &[char] =
        if matches!(key, "data" | "eval_data" | "sample" | "reward" | "metric") { &['\n'] } else { &['\n', ','] };
    let readings = match unset {
        _ if text.is_empty() => vec![unset],
        Value::Bool(_) => vec![json!(text.parse::<bool>().map_err(|_| "it must be true or false")?)],
        Value::Array(_) => {
            let items = text.split(separators).map(str::trim).filter(|item| !item.is_empty());
            vec![items.clone().collect(), items.map(|item| item.parse().unwrap_or(Value::Null)).collect()]
        }
        _ => {
            let number = text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
            [Some(text.into()), whole_number(text).map(Value::from), number].into_iter().flatten().collect()
        }
    };
    let mut first_error = None;
    for reading in readings {
        given.insert(key.to_owned(), reading);
        match Settings::deserialize(&*given) {
            Ok(read) => return Ok(read),
            Err(error) => first_error.get_or_insert(error.to_string()),
        };
    }
    Err(match first_error.unwrap_or_default() {
        error if error.ends_with("expected f64") => "it must be a number".to_owned(),
        error if error.ends_with("expected i32") => "it must be whole numbers, with commas between".to_owned(),
        error if error.starts_with("invalid type") => {
            "it must be a whole number, and not a negative or huge one".into()
        }
        error => error,
    })
}

/// Plain, or with commas exactly where the app writes them: `0,5` is no way to write five.
fn whole_number(text: &str) -> Option<u64> {
    let number = text.replace(',', "").parse::<u64>().ok()?;
    (!text.contains(',') || count(number) == text).then_some(number)
}

/// Returns a setting to its default.
pub fn reset(settings: &mut Settings, key: &str) {
    set(settings, key, "").expect("every setting can be left out");
}

/// Each flag's key and its text, which is `true` for a switch.
pub fn flags<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = (String, &'a str)> {
    let mut words = words.peekable();
    std::iter::from_fn(move || {
        let word = words.next()?;
        let apart = || (word, words.next_if(|word| !word.starts_with("--")).unwrap_or("true"));
        let (flag, value) = word.split_once('=').unwrap_or_else(apart);
        Some((flag.trim_start_matches('-').replace('-', "_"), value))
    })
}

/// With flags that willfit wrote itself, such as the planner's suggestions.
pub fn with_flags(settings: &Settings, line: &str) -> Settings {
    let (mut changed, mut given) = (settings.clone(), settings.given());
    for (key, value) in flags(line.split_whitespace()) {
        changed = set_among(&mut given, &key, value).expect("willfit's own flags parse");
    }
    changed
}

/// For a POSIX shell.
pub fn command(settings: &Settings) -> String {
    let launcher =
        settings.gpus.filter(|&count| count > 1).map(|count| format!("mpirun -n {count} ")).unwrap_or_default();
    format!("{launcher}{} --out run", willfit_train::internal::command("train", settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tilde_is_the_home_folder_in_paths_alone() {
        let mut settings = Settings::default();
        set(&mut settings, "data", "~/a.json\nb~/c.json").unwrap();
        set(&mut settings, "system_prompt", "~/ is home").unwrap();
        let in_home = std::env::home_dir().unwrap().join("a.json");
        assert_eq!(settings.data, [in_home.to_str().unwrap(), "b~/c.json"]);
        assert_eq!(settings.system_prompt.unwrap(), "~/ is home");
    }
}
