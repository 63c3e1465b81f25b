//! Flags and the settings file.

use crate::Desk;

const PLAN: &str = "plan --model model --host-memory 8GiB";

#[test]
fn flags_override_the_file() {
    let desk = Desk::new();
    desk.write("settings.toml", "\u{feff}model = 'model'\r\nrank = 2\r\ntargets = ['q_proj']\r\nmemory = '1 GB'\r\n");
    let plan = desk.run("plan settings.toml --rank 3 --json").json(0);
    // Three layers, each with an A of 3 × 36 and a B of 96 × 3.
    assert_eq!(plan["trainable_parameters"], 3 * 3 * (36 + 96));
    assert_eq!(plan["budget_bytes"], 1_000_000_000);
}

#[test]
fn a_bad_file_is_refused_with_its_place() {
    let desk = Desk::new();
    for (text, parts) in [
        ("max_lenght = 5", &["settings.toml", "`max_lenght`", "`max_length`"][..]),
        ("max-length = 5", &["`max_length`"]),
        ("rank = 4\nmodel = llama", &["settings.toml:2", "quotes"]),
        ("rank = 'four'", &["settings.toml", "`rank`"]),
        ("quantize = 'q4'", &["`quantize`", "nf4"]),
        ("memory = 24", &["`memory`"]),
        ("version = 2", &["`version`", "Update"]),
    ] {
        desk.write("settings.toml", text);
        desk.run("plan settings.toml").fails(2, parts);
    }
    desk.run("plan absent.toml").fails(2, &["absent.toml"]);
}

#[test]
fn a_bad_flag_is_refused_by_name() {
    let desk = Desk::new();
    for (flags, parts) in [
        ("--rank 0", &["--rank", "from 1"][..]),
        ("--lr -1", &["--lr", "out of range"]),
        ("--lr nan", &["--lr"]),
        ("--memory 24", &["--memory", "GiB"]),
        ("--targets query", &["--targets", "query", "q_proj"]),
        ("--gpu rtx-4900", &["--gpu", "`rtx-4090`"]),
        ("--steps 2 --epochs 1", &["--steps", "--epochs"]),
        ("--method full --quantize nf4", &["--quantize", "--method"]),
        ("--offload none,weights", &["--offload"]),
        ("--gpu t4 --recompute 4", &["--recompute", "3 layers"]),
        ("--gpu t4 --micro-batch-tokens 10", &["--micro-batch-tokens", "--max-length"]),
        ("--device 99", &["--device 99"]),
    ] {
        desk.run(&format!("{PLAN} {flags}")).fails(2, parts);
    }
    desk.run("chat --model owner/name --temperature -1").fails(2, &["--temperature"]);
}

#[test]
fn a_card_is_known_by_the_names_that_people_give_it() {
    let desk = Desk::new();
    for name in ["4090", "RTX4090", "NVIDIA_GeForce_RTX_4090"] {
        assert_eq!(desk.run(&format!("{PLAN} --gpu {name} --json")).json(0)["device"], "rtx-4090");
    }
    let finished = desk.run("plan --model llama-3.2-1b --gpu rtx-3070 --memory 48GiB --recompute none --offload none --batch 1 --max-length 8192");
    assert!(finished.stderr.contains("has only 8.00 GiB"), "{finished:#?}");
    let page = desk.run("plan --model model --gpu browser --json").json(0);
    assert!(page["host_budget_bytes"].as_u64().unwrap() < 4 << 30, "a page has 32-bit addresses");
}

#[test]
fn extreme_values_are_planned_or_refused() {
    let desk = Desk::new();
    for flags in [
        "--gpu t4 --max-length 2097152 --batch 1048576",
        "--gpu t4 --max-length 2 --batch 1048576 --rank 4096",
        "--gpu t4 --max-length 4294967295",
        "--gpu t4 --micro-batch-tokens 2097152 --block-tokens 1",
        "--gpu t4 --block-tokens 16384 --max-length 2",
        "--gpu t4 --steps 2147483647 --warmup 4294967295",
        "--gpu t4 --data rows.jsonl --epochs 999999 --max-length 2",
        "--gpu browser --buffer-limit 4KiB --rank 4096",
        "--gpu m1-8gb --memory 1B",
        "--memory 99999999999TiB --buffer-limit 99999999999TiB",
    ] {
        let finished = desk.run(&format!("{PLAN} {flags}"));
        assert!(matches!(finished.status, Some(0 | 2 | 3)), "{finished:#?}");
    }
}

#[test]
fn a_suggestion_can_be_appended_to_the_command() {
    let desk = Desk::new();
    let plan = "plan --model llama-3.1-8b --memory 8GiB --host-memory 64GiB --offload none --quantize int8 --json";
    let refused = desk.run(plan).json(3);
    let suggestions = refused["suggestions"].as_array().unwrap();
    assert!(suggestions.len() >= 2);
    for suggestion in suggestions {
        desk.run(&format!("{plan} {}", suggestion["flags"].as_str().unwrap())).json(0);
    }
}
