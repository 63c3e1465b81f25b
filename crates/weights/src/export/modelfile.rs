//! The Modelfile with which Ollama imports a GGUF model.
//!
//! Left alone, Ollama swaps a chat template for the most similar of its own, which may lack the system message that
//! training had. Its templates are Go's, not Jinja. So a few chats are rendered to find the text that stands between
//! their messages, and that is written as a Go template.

use std::path::{Path, PathBuf};

use serde_json::json;
use willfit_data::{Message, Tokenizer, alpaca_prompt};
use willfit_formats::gguf::Vocabulary;
use willfit_job::event::Events;
use willfit_job::{Error, Result, Settings};

/// The contents of the trial messages, which no template holds.
const SYSTEM: &str = "zqs";
const TURNS: [&str; 5] = ["zqa", "zqb", "zqc", "zqd", "zqe"];

const TRIPLE_QUOTES: &str = "\"\"\"";

/// Refuses a model's name that its Modelfile could not hold.
pub(super) fn path(model: &Path) -> Result<PathBuf> {
    let (place, path) = (format!("--out {}", model.display()), model.with_extension("Modelfile"));
    if path == model {
        return Err(Error::bad_input(place, "that is the name of its Modelfile", "End the name in .gguf"));
    }
    if source(model).is_none() {
        let cause =
            "Ollama cannot read this name from a Modelfile: it has an invisible character, or \"\"\" at a line's end";
        return Err(Error::bad_input(place, cause, "Choose a plainer one, such as model.gguf"));
    }
    Ok(path)
}

fn source(model: &Path) -> Option<String> {
    quoted(&format!("./{}", model.file_name()?.to_str()?))
}

/// Its name and contents. `run` is how the model was trained. Ollama puts `added_bos` before each prompt itself.
pub(super) fn write(
    model: &Path,
    run: &Settings,
    tokenizer: &Tokenizer,
    vocabulary: &Vocabulary,
    added_bos: Option<u32>,
    events: &Events,
) -> Result<(String, Vec<u8>)> {
    let name = path(model)?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut text = format!("FROM {}\n", source(model).expect("the name was checked"));
    // As in training, only the last question has Alpaca's words.
    let worded = |question: &str| if run.alpaca_prompt { alpaca_prompt(question, &[]) } else { question.to_owned() };
    let render = |system: bool, turns: usize| {
        let message = |(index, turn): (usize, &str)| match index % 2 {
            0 if index + 1 == turns => Message::new("user", &worded(turn)),
            0 => Message::new("user", turn),
            _ => Message::new("assistant", turn),
        };
        let turns = TURNS.into_iter().take(turns).enumerate().map(message);
        let messages = Vec::from_iter(system.then(|| Message::new("system", SYSTEM)).into_iter().chain(turns));
        let ids = tokenizer.prompt(&messages).ok()?;
        vocabulary.spell(ids.strip_prefix(added_bos.as_slice())?, |ids| tokenizer.decode(ids).ok())
    };
    let mut gaps = Gaps::find(render, worded(TURNS[0]).split(TURNS[0]).next().unwrap_or_default());
    if let Some(prompt) = &run.system_prompt {
        match (quoted(prompt), &mut gaps) {
            (Some(prompt), _) => text += &format!("SYSTEM {prompt}\n"),
            // The template's strings can hold any text.
            (None, Some(gaps)) => gaps.opening = format!("{}{prompt}{}", gaps.before_system, gaps.after_system),
            (None, None) => events.warn("A Modelfile cannot hold the run's system prompt. Send it with each chat."),
        }
        if gaps.is_some() || quoted(prompt).is_some() {
            events.note("The Modelfile has the run's system prompt. llama.cpp needs it as --system-prompt.");
        }
    }
    match gaps {
        Some(gaps) => text += &format!("TEMPLATE \"\"\"{}\"\"\"\n", gaps.template()),
        None => events.warn(
            "The chat template could not be restated for Ollama, so the Modelfile has no TEMPLATE. Check what \
             `ollama show --template` makes of the one in the GGUF file.",
        ),
    }
    for stop in tokenizer.stop_tokens().iter().filter_map(|&id| vocabulary.text(id)) {
        match quoted(stop) {
            Some(stop) => text += &format!("PARAMETER stop {stop}\n"),
            None => events.warn(format!("A Modelfile cannot hold the stop token {stop:?}, so it is left out.")),
        }
    }
    Ok((name, text.into_bytes()))
}

/// As an instruction's value, if it can be one. A Modelfile has no escapes: a value ends with the first line that ends
/// in the quotes that it began with.
fn quoted(text: &str) -> Option<String> {
    let ends_early = text.split(['\n', '\r']).rev().skip(1).any(|line| line.trim_end().ends_with(TRIPLE_QUOTES));
    let quotes = if text.is_empty() || text.contains(['"', '\n', '\r']) { TRIPLE_QUOTES } else { "\"" };
    (!ends_early && !text.contains(is_dropped)).then(|| format!("{quotes}{text}{quotes}"))
}

/// Ollama drops what is not printable, such as a no-break space or a joiner. Those are what Rust escapes in mid-text.
fn is_dropped(c: char) -> bool {
    let is_escaped = String::from_iter(['a', c]).escape_debug().nth(2) == Some('u');
    (is_escaped || c.is_control()) && !matches!(c, '\t' | '\n' | '\r')
}

/// The text around a chat's messages.
struct Gaps {
    /// Before the first question, when there is no system message.
    opening: String,
    before_system: String,
    after_system: String,
    after_question: String,
    after_answer: String,
    /// What the last question starts with.
    preamble: String,
    /// After the last question.
    closing: String,
}

impl Gaps {
    /// `render` gives the prompt for so many turns, with or without a system message.
    fn find(render: impl Fn(bool, usize) -> Option<String>, preamble: &str) -> Option<Self> {
        let between = |text: &str, from: &str, to: &str| Some(text.split_once(from)?.1.split_once(to)?.0.to_owned());
        let (plain, instructed) = (render(false, 3)?, render(true, 1)?);
        let gaps = Self {
            opening: plain.split_once(TURNS[0])?.0.to_owned(),
            before_system: instructed.split_once(SYSTEM)?.0.to_owned(),
            after_system: between(&instructed, SYSTEM, &[preamble, TURNS[0]].concat())?,
            after_question: between(&plain, TURNS[0], TURNS[1])?,
            after_answer: between(&plain, TURNS[1], &[preamble, TURNS[2]].concat())?,
            preamble: preamble.to_owned(),
            closing: plain.split_once(TURNS[2])?.1.to_owned(),
        };
        let agrees = |(system, turns)| render(system, turns) == Some(gaps.render(system, turns));
        [(false, 1), (false, 5), (true, 1), (true, 5)].into_iter().all(agrees).then_some(gaps)
    }

    /// As [`Self::template`] would.
    fn render(&self, system: bool, turns: usize) -> String {
        let start =
            if system { [&self.before_system, SYSTEM, &self.after_system].concat() } else { self.opening.clone() };
        let gaps =
            [&self.after_question, &self.after_answer].into_iter().cycle().take(turns - 1).chain([&self.closing]);
        let preamble = |turn: &str| if turn == TURNS[turns - 1] { self.preamble.as_str() } else { "" };
        TURNS.iter().zip(gaps).fold(start, |text, (turn, gap)| text + preamble(turn) + turn + gap)
    }

    fn template(&self) -> String {
        // Go reads JSON's strings, so no text can be taken for a part of the template or the Modelfile.
        let spelt = |c: char| if is_dropped(c) { format!("\\U{:08x}", u32::from(c)) } else { c.to_string() };
        let print =
            |text: &String| format!("{{{{ {} }}}}", String::from_iter(json!(text).to_string().chars().map(spelt)));
        let preamble = match self.preamble.is_empty() {
            true => String::new(),
            false => format!("{{{{ if $last }}}}{}{{{{ end }}}}", print(&self.preamble)),
        };
        [
            &format!(
                "{{{{ if .System }}}}{}{{{{ .System }}}}{}",
                print(&self.before_system),
                print(&self.after_system)
            ),
            &format!("{{{{- else }}}}{}{{{{ end }}}}", print(&self.opening)),
            "{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}",
            "{{- if eq .Role \"assistant\" }}{{ .Content }}",
            &format!("  {{{{- if not $last }}}}{}{{{{ end }}}}", print(&self.after_answer)),
            &format!("{{{{- else if ne .Role \"system\" }}}}{preamble}{{{{ .Content }}}}"),
            &format!("  {{{{- if $last }}}}{}", print(&self.closing)),
            &format!("  {{{{- else }}}}{}{{{{ end }}}}", print(&self.after_question)),
            "{{- end }}{{ end }}",
        ]
        .join("\n")
    }
}
