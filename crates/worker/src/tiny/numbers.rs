//! Three-digit numbers in words, today's way and an older one.

use super::material::Material;

/// Left out of the data, so that a right answer is not a remembered one.
const UNSEEN: [u32; 3] = [324, 758, 961];

const UNITS: [&str; 9] = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];
const TEENS: [&str; 10] =
    ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"];
const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];

#[derive(Clone, Copy)]
pub enum Style {
    Modern,
    Old,
}

impl Style {
    /// For a number from 100 to 999.
    fn say(self, number: u32) -> String {
        let [hundreds, tens, units] = [100, 10, 1].map(|place| (number / place % 10) as usize);
        let rest = match (tens, units, self) {
            (0, 0, _) => String::new(),
            (0, _, _) => format!(" and {}", UNITS[units - 1]),
            (1, _, _) => format!(" and {}", TEENS[units]),
            (_, 0, _) => format!(" and {}", TENS[tens - 2]),
            (_, _, Self::Modern) => format!(" and {} {}", TENS[tens - 2], UNITS[units - 1]),
            (_, _, Self::Old) => format!(" {} and {}", UNITS[units - 1], TENS[tens - 2]),
        };
        format!("{} hundred{rest}", UNITS[hundreds - 1])
    }
}

pub fn material(style: Style) -> Material {
    // The forms that few numbers have are repeated, or so short a run would hardly meet them.
    let copies = |number: u32| match number % 100 {
        0 => 6,
        1..20 => 2,
        _ => 1,
    };
    let pair = |number: u32| (number.to_string(), style.say(number));
    let taught = (100..1000).filter(|number| !UNSEEN.contains(number));
    let words = ["hundred", "and"].into_iter().chain(UNITS).chain(TEENS).chain(TENS);
    Material::of_pairs(words, taught.flat_map(|number| vec![pair(number); copies(number)]), UNSEEN.map(pair))
}
