//! Bytes to text, with advice for what is not UTF-8.

use crate::error::Fault;

pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

pub(crate) const SAVE_AS_UTF8: &str = "Save the file as UTF-8; in a spreadsheet, choose CSV UTF-8";

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    checked_text(bytes).map_err(|(_, fault)| fault)
}

/// A fault comes with its offset.
pub(crate) fn checked_text(bytes: &[u8]) -> Result<&str, (usize, Fault)> {
    if bytes.contains(&0) {
        return Err((bytes.iter().take_while(|&&byte| byte != 0).count(), nul()));
    }
    str::from_utf8(bytes).map_err(|error| (error.valid_up_to(), Fault::new("this is not UTF-8 text", SAVE_AS_UTF8)))
}

pub(crate) fn nul() -> Fault {
    Fault::new(
        "this holds NUL characters, so it is likely UTF-16, as Windows PowerShell's > and >> write it",
        "Write the file from this line on again as UTF-8; in PowerShell, with Add-Content -Encoding utf8",
    )
}
