//! Warnings of robot data that can be trained on, but may not be what the user meant.

use std::collections::BTreeSet;

use willfit_job::event::Events;
use willfit_robot::{Recordings, Set, Statistics, Survey};

/// A normalised value this far out comes from a joint that hardly moves, or from another robot's statistics.
const FAR_OUT: f64 = 50.0;

pub(super) fn of_sets(Recordings { sets, .. }: &Recordings, events: &Events) {
    if let Some(other) = sets.iter().find(|set| set.frame_rate != sets[0].frame_rate) {
        events.warn(format!(
            "The data sets have {} and {} frames a second, and the policy is not told which: a step of its \
             actions will have no one length.",
            sets[0].frame_rate, other.frame_rate
        ));
    }
    for (part, what) in ["state", "action"].into_iter().enumerate() {
        let mut named = sets.iter().filter(|set| !set.joint_names[part].is_empty());
        let Some(first) = named.next() else { continue };
        let difference = named.find_map(|other| {
            let mut pairs = first.joint_names[part].iter().zip(&other.joint_names[part]).enumerate();
            Some((other, pairs.find(|(_, (a, b))| a != b)?))
        });
        if let Some((other, (joint, (a, b)))) = difference {
            events.warn(format!(
                "Value {joint} of the {what} is {a:?} in {} and {b:?} in {}. Joints are matched by their places, \
                 not their names.",
                first.name, other.name
            ));
        }
    }
}

/// For cameras that were matched by name.
pub(super) fn of_cameras(recordings: &Recordings, events: &Events) {
    let named = |label: &str, keys: fn(&Set) -> &Vec<String>| {
        let keys = Vec::from_iter(BTreeSet::from_iter(recordings.sets.iter().flat_map(keys).cloned()));
        if keys.is_empty() { String::new() } else { format!(" {label}: {}.", keys.join(", ")) }
    };
    let unused = named("Not used", |set| &set.unused_cameras);
    let depth = named("Left out as depth, not colour", |set| &set.depth_cameras);
    let slots = recordings.camera_names().join(", ");
    events.note(format!("Cameras, in the model's order: {slots}.{unused}{depth} --cameras chooses others."));
}

pub(super) fn of_statistics(place: &str, statistics: &Statistics, recordings: &Recordings, events: &Events) {
    let widths = [("state", recordings.state_width), ("action", recordings.action_width)];
    if let Some(((what, width), joints)) = widths.into_iter().zip(statistics.joints()).find(|(own, its)| *its > own.1) {
        events.warn(format!(
            "{place} has statistics of {joints} values of the {what}, and the data has {width}. It may be another \
             robot's; the first {width} are used."
        ));
    }
}

pub(super) fn of_values(recordings: &Recordings, survey: &Survey, events: &Events) {
    let advice = "Look for a joint that hardly moves, or for statistics of another robot or other settings";
    let (distance, frame, (what, joint)) = survey.farthest;
    if distance > FAR_OUT {
        let place = recordings.place(frame);
        events.warn(format!("Normalised, value {joint} of the {what} reaches {distance:.0} in {place}. {advice}."));
    }
    if let Some(&frame) = survey.clamped.first() {
        let (count, place) = (survey.clamped.len(), recordings.place(frame));
        events.warn(format!("FAST clamps the actions of {count} rows into its range, first in {place}. {advice}."));
    }
}
