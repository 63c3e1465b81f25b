//! One text in which the last mention of a key is the value that the job ran with.

use std::collections::HashMap;

use regex::{Captures, regex};

use crate::job::keys::{expression, uncommented};

/// Axolotl's names for transformers' arguments.
const AXOLOTL: [(&str, &str); 7] = [
    ("micro_batch_size:", "per_device_train_batch_size:"),
    ("sequence_len:", "max_seq_length:"),
    ("num_epochs:", "num_train_epochs:"),
    ("lr_scheduler:", "lr_scheduler_type:"),
    ("optimizer:", "optim:"),
    ("sample_packing:", "packing:"),
    ("lora_target_linear: true", "lora_target_modules: all-linear"),
];

/// The config counts over what the log lets slip, and the log's command line over both.
pub(super) fn gather(config: &str, log: &str) -> String {
    let commands = regex!(r"(?m)^.*(?:\.py|\btrl \w+)[ \t]+(?:\\\n\s*)?--(?:.*\\\n)*.*").find_iter(log);
    let commands = commands.filter(|_| !config.is_empty()).map(|command| command.as_str());
    let text = Vec::from_iter([log, config].into_iter().chain(commands)).join("\n");
    let text = if text.lines().count() > 5 { uncommented(&text, false) } else { text };
    let text = with_constants(&without_lookalikes(&text));
    match regex!(r"\bsequence_len:").is_match(&text) {
        true => AXOLOTL.iter().fold(text, |text, (theirs, usual)| text.replace(theirs, usual)),
        false => text,
    }
}

/// A logged step has the `learning_rate` of its moment, and a call that writes text has a `max_length` of its own.
fn without_lookalikes(text: &str) -> String {
    let text = regex!(r#"\{['"](?:loss|eval_loss|train_runtime)['"]:[^{}]*\}"#).replace_all(text, "");
    let (mut kept, mut rest) = (String::new(), &*text);
    while let Some(call) = regex!(r"\.generate\(|\bpipeline\(").find(rest) {
        let arguments = expression(&rest[call.end() - 1..]);
        let is_closed = arguments.ends_with(')') && !arguments.contains("File \"");
        kept += &rest[..call.start()];
        rest = &rest[call.end() + if is_closed { arguments.len() - 1 } else { 0 }..];
    }
    kept + rest
}

/// Puts `LR = 2e-4` into `learning_rate=LR`.
fn with_constants(text: &str) -> String {
    let constant = regex!(
        r#"(?m)^[ \t]*([A-Za-z_]\w*)(?:: *\w+)? = ([0-9][\w.-]*|True|False|"[^"\n]{0,200}"|'[^'\n]{0,200}'|\[[^\[\]]{0,200}\])[ \t]*$"#
    );
    let constants: HashMap<_, _> =
        constant.captures_iter(text).map(|found| found.extract()).map(|(_, [name, value])| (name, value)).collect();
    let fill = |found: &Captures| match constants.get(&found[2]) {
        Some(value) => format!("{}{value}{}", &found[1], &found[3]),
        None => found[0].to_owned(),
    };
    regex!(r"([=(:]\s*)([A-Za-z_]\w*)([ \t]*(?:[,)}\n]|$))").replace_all(text, fill).into_owned()
}
