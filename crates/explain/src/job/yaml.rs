//! Finds torchtune's or mistral-finetune's YAML inside other text, and gives it back its line breaks.

use std::collections::HashSet;

use regex::regex;

use crate::log::part;

/// Further than this from its first telling key, nothing belongs to a config.
const REACH_BYTES: usize = 16 << 10;

/// Both trainers' top-level keys, which is all that tells a section's end once the indentation is lost.
const TOP_LEVEL: &str = "ac_mode ac_option batch_size batch_size_val checkpoint checkpointer ckpt_freq clip_grad_norm \
    collate_fn compile context_parallel_dim custom_sharded_layers data data_parallel_replicate_dim \
    data_parallel_shard_dim dataset dataset_val device dtype enable_activation_checkpointing \
    enable_activation_offloading epochs eval_freq fsdp_cpu_offload fsdp_reshard_after_forward \
    gradient_accumulation_steps log_every_n_steps log_freq log_level log_peak_memory_stats lora loss low_cpu_ram \
    lr_scheduler max_norm max_steps max_steps_per_epoch metric_logger mlflow model model_id_or_path no_ckpt no_eval \
    num_ckpt_keep num_microbatches optim optimizer optimizer_in_bwd output_dir profiler resume_from_checkpoint run_dir \
    run_val_every_n_steps save_adapter_weights_only save_adapters save_every_n_steps seed seq_len shuffle \
    tensor_parallel_dim tokenizer wandb world_size";
/// The sections that have a key of a top-level name.
const NAMESAKES: [(&str, &str); 4] =
    [("checkpointer", "output_dir"), ("profiler", "output_dir"), ("data", "data"), ("data", "shuffle")];
/// Keys inside sections that could also be words of a comment.
const PLAIN_WORDS: &str = "path source split column packed lr fused rank enable enabled dropout scaling cpu cuda \
    project key offline instruct";

fn is_one_of(list: &str, key: &str) -> bool {
    list.split(' ').any(|known| known == key)
}

/// What may be the YAML in `text`. Prose can quote a key before the config itself comes.
pub(super) fn find(text: &str) -> impl Iterator<Item = String> {
    let anchors = regex!(r"(?:^|\s)(_component_|model_id_or_path|seq_len):\s").captures_iter(text);
    anchors.take(8).filter_map(|found| around(text, found.get(1)?.start()))
}

fn around(text: &str, anchor: usize) -> Option<String> {
    let start = text.floor_char_boundary(anchor.saturating_sub(REACH_BYTES));
    let (text, anchor) = (part(text, start..anchor + REACH_BYTES), anchor - start);
    let line_start = text[..anchor].rfind('\n').map_or(0, |at| at + 1);
    let line = text[line_start..].lines().next()?;
    let is_collapsed = regex!(r"\b[a-z_]+:\s").find_iter(line).count() > 3;
    Some(if is_collapsed { unfolded(text, anchor) } else { block(text, line_start) })
}

/// The lines around the one at `at` that read as YAML. They may be indented as a whole.
fn block(text: &str, at: usize) -> String {
    let lines: Vec<_> = text.split('\n').collect();
    let anchor = text[..at].matches('\n').count();
    let indent = |line: &str| line.len() - line.trim_start().len();
    let is_top = |line: &str| line.trim_start().split_once(':').is_some_and(|(key, _)| is_one_of(TOP_LEVEL, key));
    let margin = lines[..=anchor].iter().rfind(|line| is_top(line)).map_or(0, |line| indent(line));
    let belongs = |line: &&&str| {
        let inner = indent(line) > margin && !line.contains('|') && !line.contains("File \"");
        inner || regex!(r"^\s*(?:$|#|- |[a-z_][a-z0-9_]*:(?:\s*$|\s+\S+\s*(?:$|#)))").is_match(line) || is_top(line)
    };
    let mut first = anchor - lines[..anchor].iter().rev().take_while(belongs).count();
    first += lines[first..anchor].iter().take_while(|line| !is_top(line)).count();
    let mut seen = HashSet::new();
    // A log may echo the config straight after it.
    let is_new =
        |line: &&&str| indent(line) > margin || !is_top(line) || seen.insert(line.split(':').next().map(str::to_owned));
    let block = lines[first..].iter().take_while(belongs).take_while(is_new);
    block.map(|line| format!("{}\n", line.get(margin.min(indent(line))..).unwrap_or(line))).collect()
}

/// YAML that lies on one line, with one key a line again. A key straight after `#` was commented out.
fn unfolded(text: &str, anchor: usize) -> String {
    let keys = regex!(r#"(#[ \t]*(?:- )?|- )?\b([a-z_][a-z0-9_]*):(?:\s+|$)"#);
    let values = regex!(r#"^(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\{[^}]*\}|(?:- +[^\s:]+(?:\s+|$))+|[^\s#`]+)"#);
    let (mut yaml, mut seen) = (String::new(), HashSet::new());
    let (mut section, mut margin, mut at, mut in_comment) = ("", "  ", 0, false);
    while let Some(found) = keys.captures_at(text, at) {
        let (whole, key) = (found.get_match(), found.get(2).map_or("", |key| key.as_str()));
        let (gap, mark) = (text[at..whole.start()].trim(), found.get(1).map_or("", |mark| mark.as_str()));
        in_comment |= gap.starts_with('#');
        let rest = &text[whole.end()..];
        let opens_section = keys.find(rest).is_some_and(|next| next.start() == 0);
        let value = values.find(rest).filter(|_| !opens_section).map_or("", |value| value.as_str());
        at = whole.end() + value.len();
        let is_namesake = NAMESAKES.contains(&(section, key)) && !seen.contains(&(section, key));
        let is_top = is_one_of(TOP_LEVEL, key) && !is_namesake;
        let is_key = is_top || is_namesake || key.contains('_') || is_one_of(PLAIN_WORDS, key);
        if mark.starts_with('#') || in_comment && !is_key {
            in_comment = true;
            continue;
        }
        let is_foreign = !in_comment && !gap.is_empty() || !is_top && section.is_empty();
        if is_foreign || is_top && seen.contains(&("", key)) {
            if whole.start() > anchor {
                break;
            }
            (yaml, seen, section) = Default::default();
        }
        in_comment = false;
        let items: Vec<_> = value.split_whitespace().skip(1).step_by(2).collect();
        let value = if value.starts_with("- ") { format!("[{}]", items.join(", ")) } else { value.to_owned() };
        if is_top {
            seen.insert(("", key));
            (section, margin) = (if value.is_empty() { key } else { "" }, "  ");
            yaml += &format!("{key}: {value}\n");
        } else if !section.is_empty() {
            seen.insert((section, key));
            yaml += &format!("{}{key}: {value}\n", if mark.is_empty() { margin } else { "  - " });
            margin = if mark.is_empty() && key != "instruct" { margin } else { "    " };
        }
    }
    yaml
}
