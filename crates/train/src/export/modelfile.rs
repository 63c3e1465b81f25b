//! The Modelfile with which Ollama imports a GGUF model.
//!
//! Left alone, Ollama swaps a chat template for the most similar of its own, which may lack the system message that
//! training had. Its templates are Go's, not Jinja. So a few chats are rendered to find the text that stands between
//! their messages, and that is written as a Go template.

use std::path::{Path, PathBuf};

use serde_json::json;
use willfit_data::{Message, Tokenizer};
use willfit_formats::gguf::Vocabulary;

use crate::event::Events;

/// The contents of the trial messages, which no template holds.
const SYSTEM: &str = "zqs";
const TURNS: [&str; 5] = ["zqa", "zqb", "zqc", "zqd", "zqe"];

pub(super) fn path(model: &Path) -> PathBuf {
    model.with_extension("Modelfile")
}

/// Its name and contents. Ollama puts `added_bos` before each prompt itself.
pub(super) fn write(
    model: &Path,
    tokenizer: &Tokenizer,
    vocabulary: &Vocabulary,
    added_bos: Option<u32>,
    events: &Events,
) -> (String, Vec<u8>) {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut text = format!("FROM \"./{}\"\n", name(model));
    let render = |system: bool, turns: usize| {
        let roles = ["user", "assistant"].into_iter().cycle();
        let messages = system.then_some(("system", SYSTEM)).into_iter().chain(roles.zip(TURNS).take(turns));
        let ids = tokenizer.prompt(&messages.map(|(role, text)| Message::new(role, text)).collect::<Vec<_>>()).ok()?;
        vocabulary.spell(ids.strip_prefix(added_bos.as_slice())?, |ids| tokenizer.decode(ids).ok())
    };
    match Gaps::find(render) {
        Some(gaps) => text += &format!("TEMPLATE \"\"\"{}\"\"\"\n", gaps.template()),
        None => events.warn(
            "The chat template could not be restated for Ollama, so the Modelfile has no TEMPLATE. Check what \
             `ollama show --template` makes of the one in the GGUF file.",
        ),
    }
    for stop in tokenizer.stop_tokens().iter().filter_map(|&id| vocabulary.text(id)) {
        // A Modelfile has no escapes, and a line break would start an instruction.
        if !stop.contains(|c: char| c.is_control() || c == '"') {
            text += &format!("PARAMETER stop \"{stop}\"\n");
        }
    }
    (name(&path(model)), text.into_bytes())
}

/// The text around a chat's messages.
struct Gaps {
    /// Before the first question, when there is no system message.
    opening: String,
    before_system: String,
    after_system: String,
    after_question: String,
    after_answer: String,
    /// After the last question.
    closing: String,
}

impl Gaps {
    /// `render` gives the prompt for so many turns, with or without a system message.
    fn find(render: impl Fn(bool, usize) -> Option<String>) -> Option<Self> {
        let between = |text: &str, from: &str, to: &str| Some(text.split_once(from)?.1.split_once(to)?.0.to_owned());
        let (plain, instructed) = (render(false, 3)?, render(true, 1)?);
        let gaps = Self {
            opening: plain.split_once(TURNS[0])?.0.to_owned(),
            before_system: instructed.split_once(SYSTEM)?.0.to_owned(),
            after_system: between(&instructed, SYSTEM, TURNS[0])?,
            after_question: between(&plain, TURNS[0], TURNS[1])?,
            after_answer: between(&plain, TURNS[1], TURNS[2])?,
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
        TURNS.iter().zip(gaps).fold(start, |text, (turn, gap)| text + turn + gap)
    }

    fn template(&self) -> String {
        // Go reads JSON's strings, so no text can be taken for a part of the template or the Modelfile.
        let print = |text: &String| format!("{{{{ {} }}}}", json!(text));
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
            "{{- else if ne .Role \"system\" }}{{ .Content }}",
            &format!("  {{{{- if $last }}}}{}", print(&self.closing)),
            &format!("  {{{{- else }}}}{}{{{{ end }}}}", print(&self.after_question)),
            "{{- end }}{{ end }}",
        ]
        .join("\n")
    }
}
