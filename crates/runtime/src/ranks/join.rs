//! Setting up together: what the ranks must have in common, and what they share.

use serde_json::{Map, Value, json};
use willfit_job::event::Events;
use willfit_job::planning::{Hardware, Sharing};
use willfit_job::settings::{Role, flag_of};
use willfit_job::{Device, Error, PlanReport, Result, Settings, Size};
use willfit_ops::Limits;
use willfit_weights::fingerprints::Fingerprints;

use super::Ranks;

impl Ranks {
    /// The ranks on this machine, in order.
    fn neighbours(&self) -> Vec<u32> {
        let Some(group) = &self.0 else { return vec![0] };
        let machines = (0..).zip(self.gather(group.machine.clone()));
        machines.filter(|(_, machine)| *machine == group.machine).map(|(index, _)| index).collect()
    }

    /// How many ranks on this machine come before this one.
    pub fn local_index(&self) -> usize {
        let own = self.rank().map_or(0, |rank| rank.index);
        self.neighbours().partition_point(|&index| index < own)
    }

    /// Refuses ranks that were given different work.
    pub fn check_alike(&self, settings: &Settings, fingerprints: impl FnOnce() -> Fingerprints) -> Result<()> {
        let count = self.rank().map_or(1, |rank| rank.count);
        self.agree(settings.gpus.filter(|&gpus| gpus != count).map_or(Ok(()), |gpus| {
            let cause = format!("it takes one process for each card, and {count} started");
            let next_step = format!("Start the command with `mpirun -n {gpus}`, or give --gpus {count}");
            Err(Error::bad_input(format!("--gpus {gpus}"), cause, next_step))
        }))?;
        if count == 1 {
            return Ok(());
        }
        let shared = settings.given().into_iter().filter(|(key, _)| !Role::of(key).is_per_rank());
        self.compare(shared.map(|(key, value)| (flag_of(&key), value)).collect())?;
        let Fingerprints { config, data, held_out, pictures, .. } = fingerprints();
        let contents = [
            ("the version of willfit", env!("CARGO_PKG_VERSION").to_owned()),
            ("the model's config", config),
            ("the rows", data),
            ("the held-out rows", held_out),
            ("the sizes of the pictures' files", pictures.unwrap_or_default()),
        ];
        self.compare(contents.into_iter().map(|(what, hash)| (what.to_owned(), json!(hash))).collect())
    }

    pub fn check_weights(&self, Fingerprints { weights, adapter, .. }: &Fingerprints) -> Result<()> {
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
    pub fn share(&self, hardware: Hardware, own_limits: Limits, device: Device) -> Hardware {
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
    pub fn introduce(&self, plan: &PlanReport, events: &Events) {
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
