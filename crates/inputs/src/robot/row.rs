//! What every source of a policy's rows does alike.

use std::f32::consts::TAU;

use willfit_models::{Policy, PolicyRow};
use willfit_ops::Random;

/// Flow matching's draws: normal noise, and a time from Beta(1.5, 1) that stays clear of zero.
pub(super) fn add_noise(row: &mut PolicyRow, draw: Random) {
    let noise = draw.named("noise");
    let normal = |at: u64| (-2.0 * (1.0 - noise.unit(2 * at)).ln()).sqrt() * (TAU * noise.unit(2 * at + 1)).cos();
    row.noise = (0..row.actions.len() as u64).map(normal).collect();
    row.time = 0.001 + 0.999 * draw.named("time").unit(0).powf(2.0 / 3.0);
}

/// Of one row with this much text.
pub(super) fn row_bytes(policy: &Policy, tokens: u32) -> u64 {
    let [cameras, side, horizon, action_dim, state_dim, tokens] =
        [policy.cameras, policy.tower.image_size, policy.horizon, policy.action_dim, policy.state_dim, tokens]
            .map(u64::from);
    4 * (cameras * 3 * side * side + 2 * horizon * action_dim + state_dim + tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_normal_and_time_is_beta() {
        let draw = |index| {
            let mut row = PolicyRow { actions: vec![0.0; 10], ..PolicyRow::default() };
            add_noise(&mut row, Random::new(7).fork(index));
            row
        };
        let rows: Vec<_> = (0..10_000).map(draw).collect();
        let moment =
            |power| rows.iter().flat_map(|row| &row.noise).map(|x| f64::from(*x).powi(power)).sum::<f64>() / 1e5;
        assert!(moment(1).abs() < 0.02 && (moment(2) - 1.0).abs() < 0.02 && (moment(4) - 3.0).abs() < 0.1);
        // Beta(1.5, 1) has an eighth of its weight below a quarter.
        let early = rows.iter().filter(|row| row.time < 0.25).count();
        assert!((1150..1350).contains(&early), "{early}");
        assert!(rows.iter().all(|row| (0.001..=1.0).contains(&row.time)));
    }
}
