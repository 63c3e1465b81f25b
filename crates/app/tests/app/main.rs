//! Drives the app as a user would. The harness also fails on a missing glyph, and on a control with no name.

mod explain;
mod learn;
mod plan;
mod train;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eframe::egui::{DroppedFile, Key, Modifiers, OutputCommand, Role, Shape};
use egui_kittest::Harness;
use egui_kittest::kittest::{NodeT, Queryable};
use willfit_app::{App, Start};
use willfit_worker::Worker;

/// Only so that a hang ends.
const PATIENCE: Duration = Duration::from_secs(300);
/// Tall enough that nothing needs scrolling to.
const DESKTOP: [f32; 2] = [1280.0, 2400.0];
const PHONE: [f32; 2] = [390.0, 3600.0];

#[derive(Debug)]
struct Dropped(PathBuf);

impl DroppedFile for Dropped {
    fn path(&self) -> &Path {
        &self.0
    }

    fn bytes(&self) -> Result<Vec<u8>, String> {
        unreachable!("the worker reads it by its path")
    }
}

struct User(Harness<'static, App>);

impl User {
    fn open(link: &str, size: [f32; 2]) -> Self {
        let start = Start { worker: Worker::spawn(|| ()), link: Some(link.to_owned()) };
        let mut user = Self(Harness::builder().with_size(size).build_eframe(|cc| App::new(cc, start)));
        user.settle();
        user
    }

    /// Lets the input take effect, and waits for the plan that it asks for.
    fn settle(&mut self) {
        self.0.run_steps(3);
        let start = Instant::now();
        while self.0.state().is_planning() {
            assert!(start.elapsed() < PATIENCE);
            std::thread::sleep(Duration::from_millis(10));
            self.0.step();
        }
        self.0.step();
    }

    fn drop_files(&mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) {
        for path in paths {
            self.0.input_mut().dropped_files.push(Arc::new(Dropped(path.into())));
        }
        self.settle();
    }

    fn follow(&mut self, link: &str) {
        self.0.state_mut().follow(link);
        self.settle();
    }

    fn link(&self) -> String {
        self.0.state().link()
    }

    fn sees(&self, text: &str) -> bool {
        self.0.query_all_by_label_contains(text).next().is_some()
    }

    /// For the map's labels, which are no widgets.
    fn paints(&self, text: &str) -> bool {
        self.0.output().shapes.iter().any(|it| matches!(&it.shape, Shape::Text(shape) if shape.galley.text() == text))
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        let start = Instant::now();
        while !self.sees(text) {
            assert!(start.elapsed() < PATIENCE && !self.sees("Failed"), "no `{text}` in {:#?}", self.0);
            std::thread::sleep(Duration::from_millis(20));
            self.0.step();
        }
    }

    #[track_caller]
    fn press(&mut self, label: &str) {
        let mut named = self.0.get_all_by_label(label);
        named.find(|node| node.accesskit_node().role() != Role::Label).expect("a control").click();
        drop(named);
        self.settle();
    }

    /// Replaces a field's text.
    #[track_caller]
    fn fill(&mut self, label: &str, text: &str) {
        let role = if label == "Data" { Role::MultilineTextInput } else { Role::TextInput };
        self.0.get_by_role_and_label(role, label).focus();
        self.0.step();
        self.0.key_press_modifiers(Modifiers::COMMAND, Key::A);
        self.0.key_press(Key::Backspace);
        self.0.get_by_role_and_label(role, label).type_text(text);
        self.settle();
    }

    /// What a button puts on the clipboard.
    fn copy(&mut self, label: &str) -> String {
        self.0.get_by_label(label).click_accesskit();
        self.0.step();
        match &self.0.output().platform_output.commands[..] {
            [OutputCommand::CopyText(text)] => text.clone(),
            other => panic!("{label} gave {other:?}"),
        }
    }
}

fn fixture(path: &str) -> String {
    format!("{}/../../tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

#[cfg(target_os = "linux")]
#[test]
fn without_a_display_the_message_names_what_to_install() {
    let mut app = std::process::Command::new(env!("CARGO_BIN_EXE_willfit-app"));
    let output = app.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY").env_remove("WAYLAND_SOCKET").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains("cannot open a window") && message.contains("apt install libgl1"), "{message}");
}
