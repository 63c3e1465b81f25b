use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("KB", 1000),
    ("B", 1),
];

/// A number of bytes, written with its unit: `24GiB`, `1.5 GB`, `512MiB`. It displays rounded, and is stored exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(0));
        let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        match (number.trim().parse::<f64>(), unit) {
            (Ok(number), Some(&(_, bytes))) if number * bytes as f64 >= 1.0 => Ok(Self((number * bytes as f64) as u64)),
            _ => Err("a size is a number above 0 with GiB, MiB, GB or MB, such as 24GiB".to_owned()),
        }
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Size> for String {
    fn from(Size(bytes): Size) -> Self {
        let (name, unit) = UNITS.into_iter().find(|&(_, unit)| bytes >= unit && bytes % unit == 0).unwrap_or(("B", 1));
        format!("{}{name}", bytes / unit)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((name, unit)) = UNITS[..4].iter().find(|&&(_, unit)| self.0 >= unit) else {
            return f.pad(&format!("{} B", self.0));
        };
        let number = self.0 as f64 / *unit as f64;
        let decimals = usize::from(number < 100.0) + usize::from(number < 100.0 && *unit >= 1 << 30);
        f.pad(&format!("{number:.decimals$} {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_shown_and_stored() {
        assert_eq!("24GiB".parse(), Ok(Size(25_769_803_776)));
        assert_eq!(" 1.5 gb".parse(), Ok(Size(1_500_000_000)));
        for bad in ["24", "24G", "GiB", "-1GiB", "0MB", "1e3MB", "nanGiB", ""] {
            assert!(bad.parse::<Size>().is_err(), "{bad}");
        }
        assert_eq!(
            [512, 1536, 300 << 20, 5 << 29].map(|n| Size(n).to_string()),
            ["512 B", "1.5 KiB", "300 MiB", "2.50 GiB"]
        );
        for bytes in [1, 1000, 12_345_678_901, 3 << 30] {
            assert_eq!(String::from(Size(bytes)).parse(), Ok(Size(bytes)));
        }
    }
}
