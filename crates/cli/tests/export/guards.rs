use std::fs;

use serde_json::json;
use willfit_train::{ErrorKind, Event, Export, ExportFormat, export};

use crate::Bench;

#[test]
fn nothing_is_overwritten() {
    let bench = Bench::with_tokenizer("llama3");
    bench.refuses("export model --format merged --out adapter", "already exists");
    bench.refuses("export model --format gguf --out rows.jsonl", "already exists");
    bench.refuses("export model --format gguf --out adapter", "Name a new file");
    bench.write("out.Modelfile", &json!("mine"));
    bench.refuses("export model --format gguf --out out.gguf", "out.Modelfile: it already exists");

    fs::create_dir(bench.path("empty")).unwrap();
    bench.run("export model --format merged --out empty");
    bench.run("export empty --format gguf --out new/folder/out.gguf");
    assert_eq!(bench.names("new/folder"), ["out.Modelfile", "out.gguf"]);
    assert!(!bench.names("").iter().any(|name| name.starts_with('.')));
}

/// A mount point can be neither removed nor renamed over, and its disk is not that of the folder above it.
#[test]
#[cfg(unix)]
fn an_empty_folder_is_filled_from_within_and_never_replaced() {
    use std::os::unix::fs::{MetadataExt, symlink};

    let bench = Bench::new("llama3");
    for folder in ["disk/lost+found", "disk/.partial-killed", "elsewhere"] {
        fs::create_dir_all(bench.path(folder)).unwrap();
    }
    let (disk, before) = (bench.path("disk"), bench.names(""));
    let inode = disk.metadata().unwrap().ino();
    let request = Export::new(bench.path("model").display().to_string(), ExportFormat::Merged, &disk);
    let above = bench.path("");
    let writes_nothing_above = move |_| assert_eq!(fs::read_dir(&above).unwrap().count(), before.len());
    pollster::block_on(export(&request, writes_nothing_above)).unwrap();
    assert_eq!(disk.metadata().unwrap().ino(), inode);
    assert_eq!(bench.names("disk"), [".partial-killed", "config.json", "lost+found", "model.safetensors"]);
    bench.refuses("export model --format merged --out disk", "already exists");

    symlink("elsewhere", bench.path("link")).unwrap();
    bench.run("export model --format merged --out link/.");
    assert_eq!(bench.names("elsewhere"), ["config.json", "model.safetensors"]);
}

#[test]
fn a_name_taken_during_the_export_is_left_alone() {
    let bench = Bench::with_tokenizer("llama3");
    let request = Export::new(bench.path("model").display().to_string(), ExportFormat::Gguf, bench.path("out.gguf"));
    let modelfile = bench.path("out.Modelfile");
    assert!(pollster::block_on(export(&request, move |_| fs::write(&modelfile, "mine").unwrap())).is_err());
    assert_eq!((bench.text("out.Modelfile").as_str(), bench.path("out.gguf").exists()), ("mine", false));
}

#[test]
fn a_stopped_export_leaves_nothing() {
    let bench = Bench::new("llama3");
    let before = bench.names("");
    let request = Export::new(bench.path("model").display().to_string(), ExportFormat::Merged, bench.path("out"));
    let stop = request.stop.clone();
    let halfway = move |event| {
        if matches!(event, Event::Working(0.5..)) {
            stop.stop();
        }
    };
    assert_eq!(pollster::block_on(export(&request, halfway)).unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(bench.names(""), before);
}

#[test]
fn values_beyond_the_type_are_refused() {
    let bench = Bench::with_tokenizer("llama3");
    bench.change("adapter/adapter_config.json", json!({"lora_alpha": 1e9}));
    bench.refuses("export adapter --model model --format gguf --out out.gguf", "--type bf16");
    bench.refuses("export adapter --model model --format merged --type f16 --out out", "65504");
    bench.run("export adapter --model model --format gguf --type bf16 --out out.gguf");

    let path = bench.path("adapter/adapter_model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_chunk_mut().unwrap() = f32::NAN.to_le_bytes();
    fs::write(&path, bytes).unwrap();
    bench.refuses("export adapter --model model --format merged --out out", "NaN");
}

#[test]
fn requests_that_make_no_sense_are_refused() {
    let bench = Bench::new("llama3");
    bench.train("--random-weights");
    let cases = [
        ("adapter --format merged", "--model"),
        ("run --format merged", "--random-weights"),
        ("run --model model --format gguf-adapter", "--random-weights"),
        ("model --format gguf-adapter", "not an adapter"),
        ("model --model model --format merged", "whole model"),
        ("model --format merged --type q8_0", "only GGUF"),
        ("rows.jsonl --format merged", "not a folder"),
        ("missing --format merged", "no such folder"),
    ];
    for (flags, words) in cases {
        bench.refuses(&format!("export {flags} --out out"), words);
    }
    fs::remove_file(bench.path("run/adapter_config.json")).unwrap();
    bench.refuses("export run --format merged --out out", "no result yet");
}
