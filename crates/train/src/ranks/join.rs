//! Setting up together: what the ranks must have in common, and what they share.

use serde_json::{Map, Value, json};
use willfit_ops::Limits;

use super::Ranks;
use crate::event::Events;
use crate::inputs::Inputs;
use crate::planning::{Hardware, Sharing};
use crate::run::Fingerprints;
use crate::settings::{Role, flag_of};
use crate::{Device, Error, PlanReport, Result, Run, Size};

impl Ranks {
    /// The ranks on this machine, in order.
    fn neighbours(&self) -> Vec<u32> {
        let Some(group) = &self.0 else { return vec![0] };
        let machines = (0..).zip(self.gather(group.machine.clone()));
        machines.filter(|(_, machine)| *machine == group.machine).map(|(index, _)| index).collect()
    }

    /// How many ranks on this machine come before this one.
    pub(crate) fn local_index(&self) -> usize {
        let own = self.rank().map_or(0, |rank| rank.index);
        self.neighbours().partition_point(|&index| index < own)
    }

    /// Refuses ranks that were given different work.
    pub(crate) fn check_alike(&self, inputs: &Inputs) -> Result<()> {
        let count = self.rank().map_or(1, |rank| rank.count);
        self.agree(inputs.settings.gpus.filter(|&gpus| gpus != count).map_or(Ok(()), |gpus| {
            let cause = format!("it takes one process for each card, and {count} started");
            let next_step = format!("Start the command with `mpirun -n {gpus}`, or give --gpus {count}");
            Err(Error::bad_input(format!("--gpus {gpus}"), cause, next_step))
        }))?;
        if count == 1 {
            return Ok(());
        }
        let shared = inputs.settings.given().into_iter().filter(|(key, _)| !Role::of(key).is_per_rank());
        self.compare(shared.map(|(key, value)| (flag_of(&key), value)).collect())?;
        let Fingerprints { config, data, held_out, pictures, .. } = Fingerprints::of(inputs);
        let contents = [
            ("the version of willfit", env!("CARGO_PKG_VERSION").to_owned()),
            ("the model's config", config),
            ("the rows", data),
            ("the held-out rows", held_out),
            ("the sizes of the pictures' files", pictures.unwrap_or_default()),
        ];
        self.compare(contents.into_iter().map(|(what, hash)| (what.to_owned(), json!(hash))).collect())
    }

    pub(crate) fn check_weights(&self, Fingerprints { weights, adapter, .. }: &Fingerprints) -> Result<()> {
        self.compare(Map::from_iter([("the weights".to_owned(), json!([weights, adapter]))]))
    }

    fn compare(&self, own: Map<String, Value>) -> Result<()> {
        let all = self.gather((self.name(), own));
        for (name, other) in &all[1..] {
            let first = &all[0].1;
            if let Some(key) = first.keys().chain(other.keys()).find(|&key| first.get(key) != other.get(key)) {
                let cause = format!("it and rank 0 differ in {key}");
                return Err(Error::bad_input(name, cause, "Give every rank the same settings and files"));
            }
        }
        Ok(())
    }

    /// This rank's part of `hardware`. All take the tightest limits, so that they cut the weights alike.
    pub(crate) fn share(&self, hardware: Hardware, own_limits: Limits, device: Device) -> Hardware {
        let Some(rank) = self.rank() else { return hardware };
        let (neighbours, all) = (self.neighbours(), self.gather((own_limits, device)));
        let limits = all.iter().fold(own_limits, |least, (limits, _)| Limits {
            binding_bytes: least.binding_bytes.min(limits.binding_bytes),
            buffer_bytes: least.buffer_bytes.min(limits.buffer_bytes),
        });
        let on_device = neighbours.iter().filter(|&&index| all[index as usize].1 == device).count() as u32;
        Hardware { limits, sharing: Some(Sharing { rank, on_machine: neighbours.len() as u32, on_device }), ..hardware }
    }

    /// Tells what each rank will run on: a line for each set of like ones on a machine.
    pub(crate) fn introduce(&self, plan: &PlanReport, events: &Events) {
        let Some(group) = &self.0 else { return };
        let (device, host) = (Size(plan.device_bytes), Size(plan.host_bytes));
        let own = format!("on {}: {}, with {device} there and {host} on the host", group.machine, plan.device);
        let mut first = 0;
        for alike in self.gather(own).chunk_by(|a, b| a == b) {
            events.note(match alike {
                [one] => format!("Rank {first} {one}."),
                _ => format!("Ranks {first} to {} {}, each.", first + alike.len() - 1, alike[0]),
            });
            first += alike.len();
        }
    }
}

impl Run {
    /// Like devices take the first one's kernels, since each has timed its own and only the leader has read the
    /// checkpoint. What decides the others' rounding is recorded with the leader's kernels, and held against `earlier`.
    pub(crate) fn match_other_ranks(&mut self, earlier: &Value) {
        let ranks = self.machine.ranks.clone();
        if ranks.rank().is_none() {
            return;
        }
        if let Some(first) = ranks.gather(self.kernels.clone()).iter().find(|k| self.machine.reuse_kernel_choices(k)) {
            self.kernels.clone_from(first);
        }
        let all = ranks.gather(json!({"levers": self.plan.levers, "kernels": self.kernels}));
        let changed = (1..all.len()).find(|&index| earlier["other_ranks"][index - 1] != all[index]);
        if let Some(index) = changed.filter(|_| !earlier.is_null()) {
            self.inputs.events.note(format!(
                "Rank {index} has another device or plan than it had, so results will match an unbroken run only \
                 within rounding."
            ));
        }
        self.kernels["other_ranks"] = json!(all[1..]);
    }
}
