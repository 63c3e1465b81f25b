//! Allocates a plan and loads the weights into it.

use willfit_cpu::CpuExecutor;
use willfit_graph::{Feed, Phase};
use willfit_ops::{DeviceError, Random, Scalars};

use super::{Fingerprints, Progress};
use crate::machine::{Backend, Machine};
use crate::planning::Solution;
use crate::weights::Loader;
use crate::{Error, Result, Run, Setup, Size, Task};

impl Setup {
    /// Fetches the weights, allocates the plan and loads them into it.
    pub async fn start(self) -> Result<Run> {
        self.start_with(false).await
    }

    /// With `poisoned`, every buffer is first filled with NaN.
    #[doc(hidden)]
    pub async fn start_with(mut self, poisoned: bool) -> Result<Run> {
        let (ranks, planned_bytes) = (self.ranks.clone(), self.plan().device_bytes);
        ranks.agree(self.ensure_fits())?;
        ranks.agree(self.check_weights().await)?;
        ranks.introduce(self.plan(), &self.inputs.events);
        let earlier = self.kernels.clone();
        let mut run = ranks.agree(self.load(planned_bytes, poisoned).await)?;
        ranks.check_weights(&run.fingerprints)?;
        run.match_other_ranks(&earlier);
        ranks.listen();
        Ok(run)
    }

    async fn check_weights(&mut self) -> Result<()> {
        self.open_weights().await?;
        self.ensure_fits()?;
        if let Some(base) = &self.base {
            base.check_tie().await?;
        }
        Ok(())
    }

    async fn load(self, planned_bytes: u64, poisoned: bool) -> Result<Run> {
        let Self {
            inputs,
            problem,
            solution: Solution { graph, choice, report },
            device,
            base,
            adapter,
            trained_base,
            stop,
            kernels,
            ranks,
        } = self;
        if report.device_bytes != planned_bytes {
            let size = Size(report.device_bytes);
            inputs.events.note(format!("The weights are not of the type expected, so the plan is now {size}."));
        }
        let Some(chosen) = device.filter(|_| problem.task != Task::Plan) else {
            return Err(Error::bad_input("Task::Plan", "it only plans", "Set the run up with Task::Train"));
        };
        let plan = choice.plan;
        let host = CpuExecutor::new(&plan.host_buffers)
            .map_err(|error| refused(error, "the host", report.host_bytes, "--host-memory"))?;
        let device = chosen.info();
        let backend = Backend::for_plan(&chosen, &plan, &inputs).await;
        let backend = backend.map_err(|error| refused(error, &device.name, report.device_bytes, "--memory"))?;
        let mut machine = Machine::new(plan, backend, host, ranks, inputs.events.clone());
        if !kernels.is_null() && !machine.reuse_kernel_choices(&kernels) {
            inputs.events.note(
                "The driver or willfit's kernels have changed, so results will match an unbroken run only within rounding.",
            );
        }
        let kernels = machine.kernel_choices();
        if poisoned {
            machine.poison().await?;
        }
        let loader = Loader {
            base: base.as_ref(),
            adapter: adapter.as_ref(),
            random: Random::new(inputs.settings.seed.unwrap_or_default()),
            tied: inputs.source.model.tied,
            standard_deviation: inputs.source.model.initializer_range,
        };
        let hashes = loader.load_hashed(&graph, &mut machine, &inputs.events, &stop).await?;
        if let Some((trained, base)) = trained_base.zip(base.as_ref()) {
            trained.check_config(&inputs.source)?;
            trained.check_weights(&inputs.source, base, &graph, Some(hashes)).await?;
        }
        machine.run(Phase::Loading, &Feed::default(), &Scalars::default()).await?;
        Ok(Run {
            fingerprints: Fingerprints::of(&inputs).with_weights(hashes),
            shape: problem.policy(&inputs.settings).map(|policy| policy.shape()),
            inputs,
            task: problem.task,
            graph,
            machine,
            plan: report,
            device,
            kernels,
            progress: Progress::default(),
            stop,
            cached: Vec::new(),
            rate_changes: Vec::new(),
            last_losses: Default::default(),
            abandoned: false,
            prepared: None,
        })
    }
}

fn refused(error: DeviceError, place: &str, planned_bytes: u64, flag: &str) -> Error {
    let DeviceError::OutOfMemory { requested_bytes, allocated_bytes } = error else { return error.into() };
    let [planned, granted, asked] = [planned_bytes, allocated_bytes, requested_bytes].map(Size);
    let cause = format!(
        "the plan needs {planned} and fits its budget, but only {granted} was granted before a further {asked} was refused"
    );
    let next_step = format!("Close whatever else has taken the memory, or lower {flag} so that willfit plans for less");
    Error::failed(place, cause, next_step)
}
