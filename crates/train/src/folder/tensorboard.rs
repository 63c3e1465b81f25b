//! A step's metrics as the records of a TensorBoard event file.

use std::time::UNIX_EPOCH;

use protobuf::Message;
use tensorboard_proto::event::Event;
use tensorboard_proto::summary::Summary_Value;
use willfit_job::StepMetrics;

/// What a file starts with.
pub(super) fn opening() -> Vec<u8> {
    let mut event = Event::new();
    event.set_file_version("brain.Event:2".to_owned());
    record(event)
}

pub(super) fn scalars(step: &StepMetrics) -> Vec<u8> {
    let scalars = [
        ("train/loss", Some(step.loss)),
        ("train/grad_norm", Some(step.grad_norm)),
        ("train/learning_rate", Some(step.lr)),
        ("train/tokens", Some(step.tokens as f64)),
        ("train/seconds", Some(step.seconds)),
        ("eval/loss", step.eval_loss),
    ];
    let mut event = Event { step: step.step.into(), ..Event::new() };
    for (tag, number) in scalars.into_iter().filter_map(|(tag, number)| Some((tag, number?))) {
        let mut value = Summary_Value { tag: tag.to_owned(), ..Summary_Value::new() };
        value.set_simple_value(number as f32);
        event.mut_summary().value.push(value);
    }
    record(event)
}

/// TFRecord's framing: the length and then the bytes, each followed by its masked CRC.
fn record(mut event: Event) -> Vec<u8> {
    event.wall_time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let bytes = event.write_to_bytes().expect("an event has no required fields");
    let length = (bytes.len() as u64).to_le_bytes();
    let masked = |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    [&length[..], &masked(&length), &bytes, &masked(&bytes)].concat()
}
