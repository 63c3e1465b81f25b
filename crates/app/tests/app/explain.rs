use eframe::egui::{Event, Role};
use egui_kittest::kittest::Queryable;
use willfit_explain::INCIDENTS;
use willfit_train::Size;

use crate::{DESKTOP, PHONE, User, fixture};

const BARE_ERROR: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 896.00 MiB.";

impl User {
    fn paste(&mut self, text: String) {
        self.0.input_mut().events.push(Event::Paste(text));
        self.settle();
    }

    fn box_text(&self, name: &str) -> String {
        self.0.get_by_role_and_label(Role::MultilineTextInput, name).value().unwrap_or_default()
    }
}

#[test]
fn a_dropped_log_and_config_lead_to_a_plan_for_the_same_card() {
    let (mut user, folder) = (User::open("explain", DESKTOP), tempfile::tempdir().unwrap());
    let incident = INCIDENTS.iter().find(|incident| incident.name == "packing").unwrap();
    let [config, log] = ["job.yaml", "slurm-7.out"].map(|name| folder.path().join(name));
    std::fs::write(&config, incident.config.unwrap()).unwrap();
    std::fs::write(&log, incident.log).unwrap();
    user.drop_files([config, log]);
    user.wait_for("It fits");
    assert!(
        user.sees("mistral-finetune was refused 896 MiB") && user.sees("An estimate") && user.sees("WHAT CANNOT HELP")
    );
    assert_eq!(user.link(), "explain", "pasted text stays out of the address");
    assert!(user.copy("Copy the command").contains("--max-length 32768"));
    user.press("Open this plan");
    assert!(user.link().starts_with("plan?") && user.link().contains("gpu=a10g") && user.sees("It fits"));
}

#[test]
fn flags_supply_what_a_paste_lacks() {
    let mut user = User::open("explain", PHONE);
    user.paste("step 1, loss 2.3".to_owned());
    assert!(user.sees("no out-of-memory error"));
    user.paste("step 1, loss 2.3\n".repeat(5000) + BARE_ERROR);
    assert!(user.sees("too long to show") && user.sees("Which model?") && !user.sees("Memory map"));
    user.fill("Flags", "--batch many");
    assert!(user.sees("--batch: it must be a whole number"));
    user.fill("Flags", "--model mistral-7b-v0.3 --gpu=a10g --trainer transformers");
    assert!(user.sees("In transformers") && user.sees("Open this plan") && !user.sees("Which model?"));
    user.press("Clear the log");
    assert!(!user.sees("Memory map"));
}

#[test]
fn a_model_folder_that_the_text_names_is_read() {
    let mut user = User::open("explain", DESKTOP);
    user.paste(format!(
        "sft.py --model_name_or_path {} --lora_r 4 --max_length 64\n{BARE_ERROR}",
        fixture("llama/model")
    ));
    user.wait_for("Copy the command");
    assert!(user.copy("Copy the command").contains("llama/model") && !user.sees("Which model?"));
}

#[test]
fn nothing_that_was_pasted_is_lost() {
    let mut user = User::open("explain", DESKTOP);
    user.fill("Flags", "--gpu t4");
    assert!(!user.sees("Try an example"));
    user.press("Clear all");
    user.press("Try an example");
    user.paste(BARE_ERROR.to_owned());
    assert_eq!([user.box_text("Log"), user.box_text("Config")], [BARE_ERROR, ""], "only the example goes");
    user.paste("sft.py --lora_r 4 --max_length 64".to_owned());
    let log = format!("{BARE_ERROR}\nsft.py --lora_r 4 --max_length 64");
    assert!(user.box_text("Log") == log && user.sees("Which model?"));

    user.drop_files([fixture("llama/model/config.json")]);
    user.wait_for("Copy the command");
    assert!(user.box_text("Log") == log && user.copy("Copy the command").contains("llama/model"));
}

#[test]
fn a_host_shortfall_is_named_as_one() {
    let mut user = User::open("explain", DESKTOP);
    user.paste(BARE_ERROR.to_owned());
    user.fill("Flags", "--model smollm2-135m --gpu a10g --trainer transformers --host-memory 1MiB");
    user.wait_for("It does not fit: ");
    let verdict = user.0.get_by_label_contains("It does not fit: ").value().unwrap();
    assert!(user.sees("WHAT WOULD FIT"));
    user.press("Open this plan");
    assert!(verdict.contains(&format!("{} over the RAM budget", Size(user.library_plan().host_shortfall_bytes))));
}
