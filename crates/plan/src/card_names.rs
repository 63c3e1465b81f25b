//! Finds a card by its name as people and drivers write it.

use crate::{CARDS, Card};

/// Words that say nothing about a card's memory, or about which chip it is.
const IDLE_WORDS: [&str; 11] = ["tm", "r", "with", "air", "gpu", "sxm", "sxm4", "sxm5", "pcie", "hbm3", "hbm3e"];
/// The same, but they may be run together with the rest.
const BRANDS: [&str; 17] = [
    "nvidia",
    "geforce",
    "tesla",
    "amd",
    "radeon",
    "graphics",
    "intel",
    "apple",
    "macbookpro",
    "macbook",
    "macmini",
    "macstudio",
    "imac",
    "mac",
    "rtx",
    "rx",
    "arc",
];
/// Other names of a chip, as [`plain`] leaves them.
const ALIASES: [(&str, &[&str]); 2] = [
    ("strix-halo", &["8060s", "ryzenaimax", "ryzenaimax395", "ryzenaimaxpro395", "aimax395"]),
    ("dgx-spark", &["gb10", "spark"]),
];

/// The card with this name; or, if the name gives no size, that chip in each of its sizes from the smallest.
pub fn cards_named(name: &str) -> Vec<&'static Card> {
    let name = plain(name);
    let is_named = |card: &&Card| {
        let aliases = ALIASES.iter().filter(|(chip, _)| *chip == card.chip).flat_map(|(_, aliases)| *aliases);
        let chip = plain(card.chip);
        aliases.copied().chain([chip.as_str()]).any(|chip| {
            let size = name.strip_prefix(chip).or(name.strip_suffix(chip));
            let unit = size.and_then(|size| size.strip_prefix(&card.gigabytes.to_string()));
            size == Some("") || matches!(unit, Some("" | "g" | "gb" | "gib"))
        })
    };
    CARDS.iter().filter(is_named).collect()
}

/// So that `4090` and `NVIDIA GeForce RTX 4090` are the same.
fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    // Mesa adds its own name and the chip's code.
    let words = name.split("(radv").next().unwrap_or_default().split(|c: char| !c.is_alphanumeric());
    let letters = String::from_iter(words.filter(|word| !IDLE_WORDS.contains(word)));
    BRANDS.iter().fold(letters, |letters, brand| letters.replace(brand, ""))
}
