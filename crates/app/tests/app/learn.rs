use std::collections::{BTreeSet, HashMap};

use eframe::egui::{Role, Theme};
use eframe::{App as _, Storage};
use egui_kittest::Harness;
use egui_kittest::kittest::{NodeT, Queryable};
use willfit_app::{App, Start};
use willfit_explain::{INCIDENTS, Question, TrainerPhase, explain};
use willfit_train::{Settings, Size};
use willfit_worker::Worker;

use crate::{DESKTOP, PHONE, User};

#[derive(Default)]
struct Stored(HashMap<String, String>);

impl Storage for Stored {
    fn get_string(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned()
    }

    fn set_string(&mut self, key: &str, value: String) {
        self.0.insert(key.to_owned(), value);
    }

    fn remove_string(&mut self, key: &str) {
        self.0.remove(key);
    }

    fn flush(&mut self) {}
}

/// The sizes on the screen: those in sentences, and those in legends and beside bars.
fn sizes(user: &User) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut told, mut drawn) = (BTreeSet::new(), BTreeSet::new());
    for text in user.0.query_all_by_role(Role::Label).filter_map(|node| node.accesskit_node().value()) {
        let words: Vec<_> = text.split(' ').map(|word| word.trim_end_matches([',', '.', ':'])).collect();
        let is_caption = text.contains("The upright line") || text.contains("These are one card's");
        let found = words.windows(2).filter(|pair| pair[1].ends_with("iB")).map(|pair| pair.join(" "));
        if words.len() <= 4 || is_caption { &mut drawn } else { &mut told }.extend(found);
    }
    (told, drawn)
}

#[test]
fn each_lesson_names_its_model_and_tells_only_sizes_that_it_draws() {
    let mut user = User::open("learn", DESKTOP);
    for (slug, guess) in [
        ("bytes", "Optimizer state"),
        ("lora", "2 times"),
        ("accumulation", "The same"),
        ("recomputation", "No longer"),
        ("long-rows", "The logits"),
        ("offloading", "Frozen weights"),
        ("cards", "Half"),
    ] {
        user.follow(&format!("learn/{slug}"));
        user.press(guess);
        let (told, mut drawn) = sizes(&user);
        for case in 0..user.0.query_all_by_role(Role::RadioButton).count() {
            user.0.query_all_by_role(Role::RadioButton).nth(case).unwrap().click();
            user.settle();
            drawn.extend(sizes(&user).1);
        }
        assert!(told.len() >= 3 && told.is_subset(&drawn), "{slug} tells {told:?}, and draws {drawn:?}");

        user.press("Open this case in Plan");
        let model = Settings::from_toml("copied", &user.copy("As TOML")).unwrap().model.unwrap();
        user.press("Learn");
        assert!(user.sees(&format!("The model is {model},")), "{slug}");
    }
}

#[test]
fn each_incident_tells_the_librarys_estimate_and_blames_nothing_that_was_never_made() {
    let (mut user, flags) = (User::open("learn", DESKTOP), Settings::default());
    for incident in &INCIDENTS {
        let answer = explain(&Question { config: incident.config, ..Question::new(incident.log, &flags) }).unwrap();
        user.follow(&format!("learn/{}", incident.name));
        user.wait_for(&format!("The job is {} at", answer.model.unwrap()));
        user.press("Logits");
        let peak = Size(answer.estimate.unwrap().peak_bytes);
        let sentence =
            user.0.get_by_label_contains(&format!("drawn below, {peak}: ")).accesskit_node().value().unwrap();
        let parts = sentence.split_once(": ").unwrap().1.split(". ").next().unwrap().trim_end_matches('.');
        for part in parts.split(", ") {
            assert!(user.sees(&(part[..1].to_uppercase() + &part[1..])), "{}: no legend has {part}", incident.name);
        }
        let reached_logits = matches!(answer.phase, Some(TrainerPhase::Loss | TrainerPhase::Step));
        assert_eq!(user.sees("Right: logits"), reached_logits, "{}", incident.name);
    }
}

#[test]
fn guesses_and_the_theme_are_kept() {
    let mut user = User::open("learn/long-rows", DESKTOP);
    user.press("The logits");
    user.press("Light");
    let stored = Box::leak(Box::<Stored>::default());
    user.0.state_mut().save(stored);

    let start = Start { worker: Worker::spawn(|| ()), link: Some(user.link()) };
    let mut user = User(Harness::builder().with_size(DESKTOP).build_eframe(|cc| {
        cc.storage = Some(stored);
        let app = App::new(cc, start);
        // Here, since the harness then sets a theme of its own.
        assert_eq!(cc.egui_ctx.theme(), Theme::Light);
        app
    }));
    user.settle();
    assert!(user.sees("Not quite: the attention scores."));
    user.press("Guess again");
    assert!(!user.sees("Not quite"));
}

/// The answers are those of the usual rules of thumb: AdamW's 8 bytes a parameter against 4, 16 bytes against less than
/// 1, a second forward pass beside two, 32 heads × 16,384 keys against 128,256 words, and so on.
#[test]
fn each_lesson_takes_a_guess_before_it_shows_the_planners_answer() {
    let mut user = User::open("learn", DESKTOP);
    let answers = [
        "Optimizer state",
        "16 times",
        "The same",
        "Up to half as long again",
        "The attention scores",
        "Frozen weights",
        "About the same",
    ];
    for (index, answer) in answers.into_iter().enumerate() {
        assert!(user.sees(&format!("LESSON {} OF", index + 1)) && !user.sees("Memory map"));
        user.press(answer);
        assert!(user.sees("Right: ") && user.sees("Memory map"), "{answer}");
        user.press(if index < 6 { "Next lesson" } else { "Open this case in Plan" });
    }
    assert!(user.link().starts_with("plan?") && user.sees("llama-3.2-1b"));
}

/// The answers follow from each report's own arithmetic: three copies beside the weights, a whole checkpoint beside a
/// quarter of the state, and 131,072 × 128,256 logits.
#[test]
fn each_incident_takes_a_guess_before_it_is_explained() {
    let (state, mut user) = ("Gradients and optimizer state", User::open("learn", DESKTOP));
    for (name, answer) in [("ignored-lora", state), ("four-cards", "Weights"), ("pool", state), ("long-row", "Logits")]
    {
        user.follow(&format!("learn/{name}"));
        user.wait_for("when it ran out?");
        assert!(!user.sees("THE CAUSE"));
        user.press(answer);
        assert!(user.sees("Right: ") && user.sees("THE CAUSE") && user.sees("It fits"), "{name}");
    }
    for name in ["whole-step", "packing"] {
        user.follow(&format!("learn/{name}"));
        user.wait_for("when it ran out?");
        user.press(state);
        assert!(user.sees("Not quite: ") && user.sees("It fits"), "{name}");
    }
}

#[test]
fn a_wrong_guess_is_corrected() {
    let mut user = User::open("learn/long-rows", PHONE);
    user.press("The logits");
    assert!(user.sees("Not quite: the attention scores."));
    assert_eq!(user.link(), "learn/long-rows");
}
