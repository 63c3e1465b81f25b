//! Tests that span willfit's crates.
