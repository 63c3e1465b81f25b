//! What data sets call each part of a row, in the spelling of [`plain_name`].

pub(crate) const MESSAGES: &[&str] = &["messages", "conversations", "conversation", "interactions"];
pub(super) const PROMPTS: &[&str] = &["instruction", "prompt", "question", "query", "problem", "user", "human"];
/// Material for the prompt, as in Alpaca. On its own, `input` is the prompt.
pub(super) const CONTEXTS: &[&str] = &["input", "context"];
pub(super) const COMPLETIONS: &[&str] =
    &["output", "completion", "response", "answer", "solution", "target", "assistant"];
pub(super) const SYSTEMS: &[&str] = &["system", "system_prompt", "system_message"];
pub(super) const TEXTS: &[&str] = &["text", "content"];
pub(super) const TOOLS: &[&str] = &["tools", "available_tools", "functions"];
pub(crate) const ROLE: &[&str] = &["role", "from"];
pub(super) const PREFERRED: &[&str] =
    &["chosen", "chosen_messages", "chosen_response", "response_chosen", "preferred_output"];
pub(super) const REJECTED: &[&str] =
    &["rejected", "rejected_messages", "rejected_response", "response_rejected", "non_preferred_output"];
/// The spellings of "train this" on a row, a turn or a part of one.
pub(super) const FLAGS: &[&str] =
    &["weight", "loss", "loss_mask", "loss_scale", "loss_weight", "step_loss_mask", "train", "trainable", "training"];
/// The list in the `state.json` that `save_to_disk` writes.
pub(crate) const SAVED_FILES: &str = "_data_files";
pub(super) const MEDIA: &[&str] = &["image", "images", "audio", "audios", "video", "videos"];
/// Fields of a row that other trainers act on. Any other extra field is taken for a note, such as an id or a source.
pub(super) const ACTED_ON: &[&str] = &[
    "assistant_masks",
    "attention_mask",
    "chat_template_kwargs",
    "completion_mask",
    "documents",
    "functions",
    "history",
    "labels",
    "position_ids",
    "sample_weight",
    "seq_lengths",
    "system",
    "system_prompt",
    "tools",
    "weights",
];

pub(crate) const NAME_COLUMNS: &str = "Call the columns `messages`, `prompt` and `completion`, or `text`; or name \
    yours with --messages-column, --prompt-column and --completion-column, or --text-column. To join several into \
    the prompt, give --prompt-template '{first}\\n\\n{second}' and --completion-column";

/// `System Prompt` is `system_prompt`.
pub(crate) fn plain_name(name: &str) -> String {
    name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_lowercase().replace([' ', '-'], "_")
}

/// Whether a field of this name has a part in what is trained.
pub(crate) fn is_known(name: &str) -> bool {
    [MESSAGES, PROMPTS, CONTEXTS, COMPLETIONS, SYSTEMS, TEXTS, TOOLS, PREFERRED, REJECTED, MEDIA, ACTED_ON]
        .iter()
        .any(|names| names.contains(&name))
}
