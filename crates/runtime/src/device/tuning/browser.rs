//! The tuner's findings in memory. The page fills that from the browser's storage, and copies it back.

use std::cell::RefCell;
use std::io;

use serde_json::{Map, Value};
use willfit_gpu::Journal;

thread_local! {
    static BY_IDENTITY: RefCell<Map<String, Value>> = RefCell::default();
}

/// All findings, as JSON.
pub fn kept_findings() -> String {
    BY_IDENTITY.with_borrow(|all| serde_json::json!(all).to_string())
}

/// Takes what [`kept_findings`] gave on an earlier visit.
pub fn keep_findings(json: &str) {
    BY_IDENTITY.set(serde_json::from_str(json).unwrap_or_default());
}

pub fn read(identity: &Value) -> Option<Value> {
    BY_IDENTITY.with_borrow(|all| all.get(&identity.to_string()).cloned())
}

pub fn write(identity: &Value, stored: &Value) -> io::Result<()> {
    BY_IDENTITY.with_borrow_mut(|all| all.insert(identity.to_string(), stored.clone()));
    Ok(())
}

/// A driver that crashes takes only the browser's GPU process along, and the tester sees a lost device.
pub struct Trials;

pub fn journal(_: &Value) -> Trials {
    Trials
}

impl Trials {
    pub fn warning(&self, family: &str) -> String {
        format!("The driver crashed on {family}, so they are not used.")
    }
}

impl Journal for Trials {
    fn crashed(&self, _: &str) -> bool {
        false
    }

    fn begin(&mut self, _: &str) {}

    fn end(&mut self) {}
}
