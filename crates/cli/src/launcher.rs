//! Being one of several processes that mpirun or srun has started.

#[cfg(feature = "mpi")]
mod mpi;

use willfit_train::internal::Ranks;

use crate::terminal::{Failure, Terminal};

/// Where Open MPI, MPICH and Slurm give the number of processes. Slurm's comes last, since mpirun may use srun to reach
/// the machines; and it is the step's, which a batch script does not have.
const COUNTS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Launch {
    variable: &'static str,
    count: u32,
}

impl Launch {
    /// `None` for a process that is alone.
    fn find(read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let named = |variable| Some(Self { variable, count: read(variable)?.parse().ok()? });
        COUNTS.into_iter().find_map(named).filter(|launch| launch.count > 1)
    }

    fn of_this_process() -> Option<Self> {
        Self::find(|variable| std::env::var(variable).ok())
    }

    fn refusal(self, cause: &str, next_step: &str) -> Failure {
        let Self { variable, count } = self;
        Failure::bad_input(format!(
            "a launcher has started {count} copies of this command, but {cause}. {next_step}; or, if each copy has \
             work of its own, unset {variable}."
        ))
    }
}

pub fn refuse_copies() -> Result<(), Failure> {
    let refusal =
        |launch: Launch| launch.refusal("only `willfit train` shares its work", "Run it without the launcher");
    Launch::of_this_process().map(refusal).map_or(Ok(()), Err)
}

/// Does `work` as one of the launcher's ranks, or alone.
pub async fn together(
    terminal: &Terminal,
    work: impl AsyncFnOnce(&Ranks) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let Some(launch) = Launch::of_this_process() else { return work(&Ranks::default()).await };
    let (ranks, close) = connect(launch)?;
    let result = work(&ranks).await;
    let in_order = ranks.part();
    if let (Err(failure), false) = (&result, in_order) {
        terminal.remark(format_args!("The job ends, because {} has failed.", ranks.name()));
        terminal.fail(failure);
    }
    close(in_order);
    // The others' errors are the leader's too, and it gives the job its exit status.
    if ranks.leads() { result } else { Ok(()) }
}

#[cfg(feature = "mpi")]
use mpi::connect;

#[cfg(not(feature = "mpi"))]
fn connect(launch: Launch) -> Result<(Ranks, fn(bool)), Failure> {
    let cause = "this willfit was built without MPI, so each would do the whole run";
    Err(launch.refusal(cause, "Build it with `cargo install --locked --path crates/cli --features mpi`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(variables: &[(&str, &str)]) -> Option<u32> {
        let read = |name: &str| variables.iter().find(|(found, _)| *found == name).map(|(_, value)| value.to_string());
        Launch::find(read).map(|launch| launch.count)
    }

    #[test]
    fn only_a_launch_of_several_counts() {
        assert_eq!(count(&[("SLURM_NTASKS", "8"), ("SLURM_PROCID", "0")]), None, "a batch script");
        assert_eq!(count(&[("SLURM_NTASKS", "8"), ("SLURM_STEP_NUM_TASKS", "1")]), None);
        assert_eq!(count(&[("SLURM_STEP_NUM_TASKS", "8")]), Some(8));
        assert_eq!(count(&[("SLURM_STEP_NUM_TASKS", "2"), ("OMPI_COMM_WORLD_SIZE", "16")]), Some(16));
        assert_eq!(count(&[("SLURM_STEP_NUM_TASKS", "2"), ("PMI_SIZE", "1")]), None);
    }
}
