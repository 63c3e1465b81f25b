//! The willfit playground, for the desktop and the browser. Internal to willfit: no stable API.

mod app;
mod background;
mod chart;
mod explain;
mod fields;
mod files;
mod form;
mod learn;
mod lessons;
mod link;
mod map;
mod plan;
mod planner;
mod question;
mod roles;
mod theme;
mod train;
#[cfg(target_arch = "wasm32")]
mod web;
mod widgets;
mod words;
mod workspace;

pub use app::{App, Start};
