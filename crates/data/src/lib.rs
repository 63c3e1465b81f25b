//! Files to rows to tokens. Internal to willfit: no stable API.
//!
//! The crate does no I/O: callers hand it names and bytes.

mod chat;
mod dataset;
mod error;
mod order;
mod reader;
mod record;
mod template;
mod tokenizer;

pub use chat::Message;
pub use dataset::{Dataset, Row, UNTRAINED};
pub use error::{Error, Place, Result};
pub use order::Order;
pub use reader::{Reader, reads_extension};
pub use tokenizer::{StreamDecoder, Tokenizer, TokenizerFiles};
