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
    ];
    for (index, answer) in answers.into_iter().enumerate() {
        assert!(user.sees(&format!("LESSON {} OF 6", index + 1)) && !user.sees("Memory map"));
        user.press(answer);
        assert!(user.sees("Right: ") && user.sees("Memory map"), "{answer}");
        user.press(if index < 5 { "Next lesson" } else { "Open this case in Plan" });
    }
    assert!(user.link().starts_with("plan?") && user.sees("It does not fit"));
}

#[test]
fn a_wrong_guess_is_corrected() {
    let mut user = User::open("learn/long-rows", PHONE);
    user.press("The logits");
    assert!(user.sees("Not quite: the attention scores."));
    assert_eq!(user.link(), "learn/long-rows");
}
