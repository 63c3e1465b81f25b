//! What lerobot reads back from the sets that it wrote.

use serde::Deserialize;
use willfit_robot::{Filter, Picture};

use super::*;

#[derive(Deserialize)]
struct Frame {
    task: String,
    state: Vec<f32>,
    actions: Vec<Vec<f32>>,
}

#[test]
fn states_chunks_and_tasks_are_lerobots() {
    for version in ["v2.1", "v3.0"] {
        let mut recordings = Recordings::new(selection());
        let episodes = block_on(recordings.add(&LocalFolder::new(fixture(version)))).unwrap();
        assert_eq!(episodes, [0..7, 7..12, 12..FRAMES]);
        for (index, frame) in json::<[Frame; FRAMES]>(&format!("{version}.json")).iter().enumerate() {
            assert_eq!(recordings.prompt(index), frame.task);
            assert_eq!(recordings.state(index), frame.state);
            assert_eq!(recordings.chunk(index, HORIZON).collect::<Vec<_>>(), frame.actions);
        }
    }
}

#[test]
fn shuffled_pictures_are_lerobots() {
    let shuffled: Vec<_> = (0..FRAMES).map(|index| index * 8 % FRAMES).collect();
    for version in ["v2.1", "v3.0"] {
        let recordings = read(&fixture(version), selection()).unwrap();
        assert_eq!(recordings.camera_names(), ["observation.images.top", "observation.images.left_wrist", "none"]);
        let pictures = recordings.pictures(&shuffled, 96).unwrap();
        // Builds of ffmpeg round colours differently. The next frame is off by ten or more everywhere.
        for (slot, camera, tolerance) in [(0, "top", 3), (1, "left_wrist", 0)] {
            let stack = image::open(fixture(&format!("{version}-{camera}.png"))).unwrap().into_rgb8();
            let size = [stack.width() as usize, stack.height() as usize / FRAMES];
            for (frame, rgb) in stack.chunks(stack.len() / FRAMES).enumerate() {
                let expected = Picture::fitted(rgb, size, 96, Filter::default()).rgb;
                let worst = expected.iter().zip(&pictures[&frame][slot].rgb).map(|(a, b)| a.abs_diff(*b)).max();
                assert!(worst.unwrap() <= tolerance, "{version} {camera}, frame {frame}: off by {worst:?}");
            }
        }
    }
}

#[test]
fn a_second_set_follows_the_first() {
    let mut recordings = read(&fixture("v3.0"), selection()).unwrap();
    assert_eq!(block_on(recordings.add(&LocalFolder::new(fixture("v2.1")))).unwrap(), [21..28, 28..33, 33..42]);
    assert_eq!(recordings.prompt(29), "Stack the cups\nand wave");
    assert!(recordings.chunk(20, HORIZON).eq(recordings.chunk(41, HORIZON)));
    let pictures = recordings.pictures(&[9, 30], 8).unwrap();
    assert_eq!(pictures[&9][1].rgb, pictures[&30][1].rgb);
}

#[test]
fn columns_are_joined_and_a_prompt_replaces_the_tasks() {
    let (state_column, prompt) = (Some("frame_index, action".into()), Some("wave".into()));
    let recordings = read(&fixture("v3.0"), Selection { state_column, prompt, ..selection() }).unwrap();
    assert_eq!(recordings.state(9), [&[2.0], &json::<Vec<Frame>>("v3.0.json")[9].actions[0][..]].concat());
    assert_eq!(recordings.prompt(9), "wave");
}

#[test]
fn resizing_is_pillows_to_the_bit() {
    for [width, height] in [[37, 23], [9, 30], [5, 7], [16, 16], [49, 48]] {
        let expected = image::open(fixture(&format!("resized-{width}x{height}.png"))).unwrap().into_rgb8();
        let rgb: Vec<_> = (0..width * height * 3).map(|at| (at * at % 251) as u8).collect();
        assert_eq!(
            Picture::fitted(&rgb, [width, height], expected.width() as usize, Filter::Antialiased).rgb,
            *expected,
            "{width}x{height}"
        );
    }
}

#[test]
fn resizing_without_antialiasing_is_pytorchs() {
    for [width, height] in [[37, 23], [9, 30], [5, 7], [16, 16], [49, 48]] {
        let expected = image::open(fixture(&format!("bilinear-{width}x{height}.png"))).unwrap().into_rgb8();
        let rgb: Vec<_> = (0..width * height * 3).map(|at| (at * at % 251) as u8).collect();
        let fitted = Picture::fitted(&rgb, [width, height], expected.width() as usize, Filter::Bilinear).rgb;
        // A value that lies halfway may round either way.
        let worst = fitted.iter().zip(&*expected).map(|(a, b)| a.abs_diff(*b)).max();
        assert!(worst.unwrap() <= 1, "{width}x{height}: off by {worst:?}");
    }
}
