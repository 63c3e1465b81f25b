//! From a robot's own numbers to those that the policy is trained on, and back.

use crate::error::{Result, invalid};
use crate::recordings::Recordings;

/// An Aloha has two arms, each of six joints and a gripper. The second and third turn the other way than pi0's.
const ARM: usize = 7;
const GRIPPER: usize = 6;
const REVERSED: [usize; 2] = [1, 2];
/// The ends of the gripper's travel: its fingers in metres, its motor in radians, and pi0's motor in radians.
const FINGERS: [f64; 2] = [0.01844, 0.058];
const MOTOR: [f64; 2] = [-0.6213, 1.491];
const PI_MOTOR: [f64; 2] = [0.5476, 1.6296];
/// The linkage from the motor to a finger, in metres.
const LINK: f64 = 0.036;
const HORN: f64 = 0.022;

#[derive(Default)]
pub struct Joints {
    /// Which action values become differences from the state. It may be shorter than they are.
    deltas: Vec<bool>,
    aloha: bool,
}

impl Joints {
    /// In `delta_mask`, 6 stands for six differences and -1 for one value that stays as it is.
    pub fn new(recordings: &Recordings, delta_mask: &[i32], aloha: bool) -> Result<Self> {
        let Recordings { state_width, action_width, .. } = *recordings;
        let widths = format!("the data's state has {state_width} values and its action {action_width}");
        if aloha && (state_width, action_width) != (2 * ARM, 2 * ARM) {
            return Err(invalid("--aloha", format!("an Aloha has 14 joints, but {widths}"), "Leave it out"));
        }
        let covered: u64 = delta_mask.iter().map(|run| u64::from(run.unsigned_abs())).sum();
        let mut deltas = Vec::new();
        if covered <= action_width as u64 {
            deltas.extend(delta_mask.iter().flat_map(|&run| vec![run > 0; run.unsigned_abs() as usize]));
        }
        if covered > action_width as u64 || deltas.iter().skip(state_width).any(|&is_delta| is_delta) {
            return Err(invalid("--delta-mask", format!("it covers {covered} joints, but {widths}"), "Shorten it"));
        }
        Ok(Self { deltas, aloha })
    }

    /// A frame's state, and its chunk of actions `[horizon, action_width]`.
    pub fn converted(&self, recordings: &Recordings, frame: usize, horizon: usize) -> (Vec<f64>, Vec<f64>) {
        let state = self.state(recordings.state(frame));
        let mut actions = Vec::with_capacity(horizon * recordings.action_width);
        for step in recordings.chunk(frame, horizon) {
            actions.extend(step.iter().enumerate().map(|(joint, &value)| self.action(joint, value.into(), &state)));
        }
        (state, actions)
    }

    fn state(&self, state: &[f32]) -> Vec<f64> {
        let finger_to_motor = |value| {
            let metres = stretched(value, FINGERS);
            let sine = (HORN * HORN + metres * metres - LINK * LINK) / (2.0 * HORN * metres);
            share(sine.clamp(-1.0, 1.0).asin(), PI_MOTOR)
        };
        state.iter().enumerate().map(|(joint, &value)| self.adapted(joint, value.into(), finger_to_motor)).collect()
    }

    fn action(&self, joint: usize, value: f64, state: &[f64]) -> f64 {
        self.adapted(joint, value, |value| stretched(value, MOTOR) - PI_MOTOR[0]) - self.origin(joint, state)
    }

    /// Undoes the conversion of one value of an action, given the converted state.
    pub(crate) fn restored(&self, joint: usize, value: f64, state: &[f64]) -> f64 {
        self.adapted(joint, value + self.origin(joint, state), |value| share(value + PI_MOTOR[0], MOTOR))
    }

    fn origin(&self, joint: usize, state: &[f64]) -> f64 {
        if self.deltas.get(joint) == Some(&true) { state[joint] } else { 0.0 }
    }

    fn adapted(&self, joint: usize, value: f64, gripper: impl Fn(f64) -> f64) -> f64 {
        match self.aloha.then_some(joint % ARM) {
            Some(GRIPPER) => gripper(value),
            Some(joint) if REVERSED.contains(&joint) => -value,
            _ => value,
        }
    }
}

fn stretched(share: f64, [low, high]: [f64; 2]) -> f64 {
    low + share * (high - low)
}

fn share(value: f64, [low, high]: [f64; 2]) -> f64 {
    (value - low) / (high - low)
}
