//! Times whole frames of the Plan view, from input to triangles, while a pointer zooms and hovers over the map.
//!
//! `cargo bench -p willfit-app`. Under `cargo test` it draws a few frames, so that it keeps working.

use std::thread::sleep;
use std::time::{Duration, Instant};

use eframe::egui::{Event, pos2};
use egui_kittest::Harness;
use willfit_app::{App, Start};
use willfit_worker::Worker;

const PLANS: [(&str, &str); 3] = [
    ("8B LoRA", "plan?model=llama-3.1-8b&gpu=rtx-4090"),
    ("8B full, nested", "plan?model=llama-3.1-8b&gpu=h200&method=full&recompute=nested"),
    ("70B QLoRA", "plan?model=llama-3.1-70b&gpu=h100&quantize=nf4"),
];

fn main() {
    let frames = if std::env::args().any(|word| word == "--bench") { 400 } else { 2 };
    let start = Start { worker: Worker::spawn(|| ()), link: Some("learn".to_owned()) };
    let mut harness = Harness::builder().with_size([1280.0, 720.0]).build_eframe(|cc| App::new(cc, start));
    println!("{:16} {:>11} {:>9} {:>9} {:>10}", "plan", "first map", "median", "99th", "triangles");
    for (name, link) in PLANS {
        harness.state_mut().follow(link);
        let start = Instant::now();
        frame(&mut harness);
        while harness.state().is_planning() {
            sleep(Duration::from_millis(5));
            frame(&mut harness);
        }
        let first_ms = start.elapsed().as_secs_f64() * 1e3;
        // The levers and the curve are planned over the next frames.
        for _ in 0..frames / 4 {
            sleep(Duration::from_millis(50));
            harness.step();
        }
        let (mut times_ms, mut most_triangles) = (Vec::new(), 0);
        for index in 0..frames {
            let pointer = Event::PointerMoved(pos2(400.0 + (index * 7 % 600) as f32, 300.0));
            harness.input_mut().events.extend([pointer, Event::Zoom(if index % 40 < 20 { 1.1 } else { 1.0 / 1.1 })]);
            let (time_ms, triangles) = frame(&mut harness);
            times_ms.push(time_ms);
            most_triangles = most_triangles.max(triangles);
        }
        times_ms.sort_by(f64::total_cmp);
        let [median, slow] = [50, 99].map(|percent| times_ms[frames * percent / 100]);
        println!("{name:16} {first_ms:8.1} ms {median:6.1} ms {slow:6.1} ms {most_triangles:10}");
    }
}

/// Its milliseconds and its triangles.
fn frame(harness: &mut Harness<App>) -> (f64, usize) {
    let start = Instant::now();
    harness.step();
    let primitives = harness.ctx.tessellate(harness.output().shapes.clone(), 1.0);
    let time_ms = start.elapsed().as_secs_f64() * 1e3;
    let triangles = primitives.iter().map(|clipped| match &clipped.primitive {
        eframe::epaint::Primitive::Mesh(mesh) => mesh.indices.len() / 3,
        _ => 0,
    });
    (time_ms, triangles.sum())
}
