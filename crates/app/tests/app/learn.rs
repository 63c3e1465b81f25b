use crate::{DESKTOP, PHONE, User};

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
        user.wait_for("at its peak?");
        assert!(!user.sees("THE CAUSE"));
        user.press(answer);
        assert!(user.sees("Right: ") && user.sees("THE CAUSE") && user.sees("It fits"), "{name}");
    }
    for name in ["whole-step", "packing"] {
        user.follow(&format!("learn/{name}"));
        user.wait_for("at its peak?");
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
