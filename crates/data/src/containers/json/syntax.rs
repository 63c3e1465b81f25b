//! Where a line or a value ends, in bytes that may stop short of it.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use crate::containers::cursor::is_line_end;

pub(super) fn first_line(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| is_line_end(byte)).unwrap_or(bytes.len())]
}

pub(super) fn value_length(bytes: &[u8]) -> serde_json::Result<usize> {
    let mut values = Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    values.next().transpose().map(|_| values.byte_offset())
}

/// A number that a piece cuts short is a syntax error at the very end, not an early end.
pub(super) fn is_cut_short(error: &serde_json::Error, bytes: &[u8]) -> bool {
    let last_line = || bytes.split(|&byte| byte == b'\n').zip(1..).last();
    error.is_eof() || last_line().is_some_and(|(line, number)| number == error.line() && error.column() >= line.len())
}
