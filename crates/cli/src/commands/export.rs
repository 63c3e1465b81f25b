use std::path::{Path, PathBuf};

use willfit_train::{Event, Export, ExportFormat, Size, WeightType};

use crate::signals;
use crate::terminal::{Failure, Terminal, inert, shell_word};

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder, a PEFT adapter, or a model (a folder, a hub id or a built-in size)
    #[arg(value_name = "DIR")]
    source: String,
    /// What to write
    #[arg(long)]
    format: ExportFormat,
    /// A new folder for merged and mistral-lora, else a new file
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// How to store the matrices (default: as the base does for a folder, f16 for gguf, f32 for gguf-adapter)
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    weight_type: Option<WeightType>,
    /// An adapter's base, if it names none or the base has moved
    #[arg(long)]
    model: Option<String>,
    /// A hub id, folder or file, in place of the tokenizer that training used
    #[arg(long)]
    tokenizer: Option<String>,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<(), Failure> {
    let mut request = Export::new(args.source, args.format, args.out);
    (request.weight_type, request.model, request.tokenizer) = (args.weight_type, args.model, args.tokenizer);
    let (bars, others, stop) = (terminal.clone(), terminal.listener(), request.stop.clone());
    let catch_interrupts = std::sync::Once::new();
    let exported = willfit_train::export(&request, move |event| match event {
        Event::Working(share) => {
            // Only from here on is there a file to remove; until then Ctrl-C ends a download at once.
            let stop = stop.clone();
            catch_interrupts.call_once(|| drop(signals::catch(move || stop.stop())));
            bars.show("Exporting", [share; 2], String::new());
        }
        other => others(other),
    })
    .await?;
    terminal.result(&exported, || {
        let word = |path: &Path| shell_word(&path.display().to_string());
        let (out, size) = (word(&request.out), Size(exported.size_bytes));
        let next_steps = match (exported.format, &exported.files[..]) {
            (ExportFormat::Gguf, [_, modelfile]) => {
                format!("Try it: llama-cli -m {out}\nOr: ollama create NAME -f {}", shell_word(modelfile))
            }
            (ExportFormat::GgufAdapter, _) => format!("Try it: llama-cli -m BASE.gguf --lora {out}"),
            (ExportFormat::MistralLora, [weights, ..]) => {
                format!("Try it: mistral-chat BASE --instruct --lora_path {}", shell_word(weights))
            }
            (_, files) if files.iter().any(|file| file.ends_with("norm_stats.json")) => {
                format!("Check it: willfit eval --model {out} --data DATA")
            }
            (_, files) if files.iter().any(|file| file.contains("tokenizer") || file.ends_with("tekken.json")) => {
                format!("Try it: willfit chat --model {out}")
            }
            _ => format!("Use it with --model {out}"),
        };
        inert(&format!("Wrote {} ({size}).\n{next_steps}\n", request.out.display()))
    });
    Ok(())
}
