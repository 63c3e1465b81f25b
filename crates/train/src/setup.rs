//! Everything up to the first allocation: the config, the data, the device and the plan.

use std::collections::HashMap;
use std::sync::Arc;

use willfit_graph::PolicyRow;

use crate::device::Chosen;
use crate::event::Events;
use crate::inputs::{Inputs, RowSet, model_name};
use crate::planning::{Hardware, Problem, Solution};
use crate::ranks::Ranks;
use crate::source::{AdapterSource, ModelSource, Origin, TrainedBase};
use crate::storage::Storage;
use crate::weights::Stored;
use crate::{DataReport, Device, Error, ErrorKind, Event, PlanReport, Result, Settings, Size, StopHandle, Task};

/// A moving average that keeps more than this of its first value is warned of.
const MOST_START_SHARE: f64 = 0.1;

/// A planned run. No weight has been read, and nothing allocated.
pub struct Setup {
    pub(crate) inputs: Inputs,
    pub(crate) problem: Problem,
    pub(crate) solution: Solution,
    /// `None` when planning for a card that is not here.
    pub(crate) device: Option<Chosen>,
    pub(crate) base: Option<Stored>,
    pub(crate) adapter: Option<Stored>,
    pub(crate) trained_base: Option<TrainedBase>,
    pub(crate) stop: StopHandle,
    /// The choice of kernels in the checkpoint being resumed, if this device wrote it. Otherwise null.
    pub(crate) kernels: serde_json::Value,
    pub(crate) ranks: Ranks,
}

impl Setup {
    /// Reads the model's config and the data, picks the device, and plans.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn new(settings: Settings, task: Task, on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Self> {
        let on_event = Arc::new(on_event);
        let disk = crate::native::Disk::new(Events(on_event.clone()));
        Self::with_storage(settings, task, Box::new(disk), on_event).await
    }

    #[doc(hidden)]
    pub async fn with_storage(
        settings: Settings,
        task: Task,
        storage: Box<dyn Storage>,
        on_event: Arc<dyn Fn(Event) + Send + Sync>,
    ) -> Result<Self> {
        Self::read(settings, task, storage, Events(on_event), None, &Ranks::default()).await
    }

    /// With these rows, noise and all, as both the data and the held-out data.
    #[cfg(not(target_arch = "wasm32"))]
    #[doc(hidden)]
    pub async fn with_policy_rows(settings: Settings, task: Task, rows: Vec<PolicyRow>) -> Result<Self> {
        let events = Events(Arc::new(drop));
        Self::read(
            settings,
            task,
            Box::new(crate::native::Disk::new(events.clone())),
            events,
            Some(rows),
            &Ranks::default(),
        )
        .await
    }

    /// All that one rank finds out for itself. Its device is the one for its `turn` on the machine.
    async fn find(
        mut settings: Settings,
        task: Task,
        storage: Box<dyn Storage>,
        events: Events,
        given: Option<Vec<PolicyRow>>,
        turn: usize,
    ) -> Result<(Inputs, Option<AdapterSource>, Option<Chosen>, Hardware)> {
        let adapter = AdapterSource::of(&mut settings, &*storage).await?;
        if let Some(quantize) = adapter.as_ref().and_then(AdapterSource::trained_on)
            && settings.quantize.is_none()
        {
            events.note(format!("The adapter was trained with --quantize {quantize}; this base is not quantised."));
        }
        let imagined = task == Task::Plan
            && settings.device.unwrap_or_default() == Device::Auto
            && (settings.gpu.is_some() || settings.memory.is_some());
        let imagined_hardware = Hardware::imagined(&settings)?;
        let inputs = match given {
            None => Inputs::read(settings, adapter.as_ref(), task, storage, events).await?,
            rows => {
                let source = ModelSource::find(model_name(&settings)?, &*storage).await?;
                Inputs::of_policy(settings, source, task, storage, events, rows).await?
            }
        };
        inputs.source.warn_of_runs(adapter.as_ref(), inputs.tokenizer.as_deref(), &inputs.events).await;
        let settings = &inputs.settings;
        let device = match imagined {
            true => None,
            false => Some(Chosen::pick(settings.device.unwrap_or_default(), turn, &inputs.events).await?),
        };
        let hardware = device.as_ref().map_or(imagined_hardware, Chosen::hardware);
        Ok((inputs, adapter, device, hardware))
    }

    pub(crate) async fn read(
        settings: Settings,
        task: Task,
        storage: Box<dyn Storage>,
        events: Events,
        given: Option<Vec<PolicyRow>>,
        ranks: &Ranks,
    ) -> Result<Self> {
        let found = Self::find(settings, task, storage, events, given, ranks.local_index()).await;
        let (inputs, adapter, device, mut hardware) = ranks.agree(found)?;
        let settings = &inputs.settings;
        if let Some(device) = device.as_ref().filter(|_| task == Task::Train) {
            ranks.check_alike(&inputs)?;
            let limits = ranks.agree(hardware.limits(settings))?;
            hardware = ranks.share(hardware, limits, device.info().device);
        }
        let problem = Problem {
            task,
            model: inputs.source.model.clone(),
            stored: HashMap::new(),
            lengths: inputs.lengths(RowSet::Data),
            eval_lengths: inputs.lengths(RowSet::HeldOut),
            sample_tokens: if task.trains() { inputs.sample_tokens()? } else { 0 },
            input_bytes: inputs.bytes(),
            hardware,
        };
        let solution = problem.solve(settings)?;
        let place = settings.adapter.as_deref().unwrap_or_default();
        let trained_base = adapter.as_ref().and_then(|adapter| TrainedBase::of(adapter, false, &inputs.events));
        let adapter = adapter.map(|adapter| Stored::adapter(adapter.weights, &solution.graph, place)).transpose()?;
        let ((stop, kernels), ranks) = (Default::default(), ranks.clone());
        let mut setup =
            Self { inputs, problem, solution, device, base: None, adapter, trained_base, stop, kernels, ranks };
        // Headers on a disk cost nothing to read, and know the weights' types better than the config does. A folder
        // with only a config can still be planned; its fault comes up again if the run starts.
        if setup.inputs.source.origin == Origin::Local
            && let Err(error) = setup.open_weights().await
            && task == Task::Plan
        {
            setup.inputs.events.warn(format!("The plan is from the config alone, and could not start: {error}"));
        }
        setup.warn_of_doubts();
        Ok(setup)
    }

    /// The plan, whether it fits or not.
    pub fn plan(&self) -> &PlanReport {
        &self.solution.report
    }

    /// Interrupts the loading of the weights, and later the run.
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    /// The rows that would be trained or evaluated.
    pub fn data(&self) -> DataReport {
        self.inputs.report(usize::MAX)
    }

    /// The text of some tokens, special ones included. `None` if the run has needed no tokenizer.
    pub fn decode(&self, ids: &[u32]) -> Option<String> {
        self.inputs.tokenizer.as_ref()?.decode(ids).ok()
    }

    /// An error of the kind [`ErrorKind::DoesNotFit`] unless the plan fits.
    pub fn ensure_fits(&self) -> Result<()> {
        let plan = self.plan();
        let over = [("device", plan.shortfall_bytes), ("host", plan.host_shortfall_bytes)];
        let over = over.into_iter().filter(|(_, bytes)| *bytes > 0);
        let over: Vec<_> = over.map(|(side, bytes)| format!("{} more {side} memory", Size(bytes))).collect();
        let next_step = match plan.suggestions.first() {
            None => "Give it more memory, or choose a smaller model".to_owned(),
            Some(suggestion) => format!("Give it more memory, or choose a change such as {}", suggestion.flags),
        };
        let message = format!("the run does not fit: it needs {}. {next_step}.", over.join(" and "));
        if plan.fits { Ok(()) } else { Err(Error::new(ErrorKind::DoesNotFit, message)) }
    }

    /// Downloads the weights if need be, checks their headers, and plans again with what they say.
    pub(crate) async fn open_weights(&mut self) -> Result<()> {
        let Inputs { settings, source, storage, .. } = &mut self.inputs;
        if self.base.is_some() || settings.random_weights {
            return Ok(());
        }
        if source.origin == Origin::BuiltIn {
            *source = ModelSource::on_hub(&source.lasting_name, &**storage).await?;
            settings.shape_policy(&mut source.model)?;
            self.problem.model = source.model.clone();
            self.solution = self.problem.solve(settings)?;
        }
        if source.untie_if_trained_apart().await? {
            self.problem.model = source.model.clone();
            self.solution = self.problem.solve(settings)?;
        }
        let base = source.open_weights(&self.solution.graph).await?;
        if base.dtypes.values().any(|&dtype| dtype != source.model.stored_as) {
            self.problem.stored.clone_from(&base.dtypes);
            self.solution = self.problem.solve(settings)?;
        }
        self.base = Some(base);
        Ok(())
    }

    fn warn_of_doubts(&self) {
        let (Inputs { settings, events, source, .. }, plan) = (&self.inputs, self.plan());
        if let Some(positions) = source.model.max_positions.filter(|&positions| plan.longest_row > positions) {
            events.warn(format!(
                "Rows of {} tokens are longer than the {positions} that the model knows.",
                plan.longest_row
            ));
        }
        if let Some(free_bytes) = self.problem.hardware.free_bytes.filter(|&free| plan.fits && plan.device_bytes > free)
        {
            let (needed, free) = (Size(plan.device_bytes), Size(free_bytes));
            events.warn(format!("--memory allows this plan of {needed}, but the device has only {free} free."));
        }
        if self.device.is_some() && self.problem.hardware.free_bytes.is_none() && settings.memory.is_none() {
            events.note("The device does not say how much memory is free, so the budget is cautious. Set --memory.");
        }
        crate::planning::other_sizes(settings).into_iter().for_each(|note| events.note(note));
        let needs_host = !plan.levers.offload.is_empty() || plan.host_shortfall_bytes > 0;
        if self.device.is_none() && settings.host_memory.is_none() && needs_host {
            let budget = Size(plan.host_budget_bytes);
            events.note(format!("The host's budget is taken to be {budget}. For another machine, give --host-memory."));
        }
        if let Some((warmup, steps)) = settings.warmup.zip(plan.steps).filter(|(warmup, steps)| warmup > steps) {
            events.warn(format!("--warmup {warmup} outlasts the {steps} steps, so the rate never reaches --lr."));
        }
        if self.problem.task.trains() {
            self.warn_of_idle_training();
        }
    }

    /// Settings under which the result would hardly differ from the start.
    fn warn_of_idle_training(&self) {
        let Inputs { settings, events, .. } = &self.inputs;
        if [Some(settings.lr()), settings.start_lr, settings.final_lr].into_iter().flatten().all(|rate| rate == 0.0) {
            events.warn("--lr is 0, so no weight will change.");
        }
        let Some((decay, steps)) = settings.ema().zip(self.plan().steps) else { return };
        let start_share = decay.powf(steps.into());
        if start_share > MOST_START_SHARE {
            // The decay that leaves a hundredth, with as many digits as it takes to tell it from 1.
            let suited = 0.01f64.powf(1.0 / f64::from(steps));
            let scale = 10f64.powf((-(1.0 - suited).log10()).ceil() + 1.0);
            events.warn(format!(
                "With --ema {decay}, the result after {steps} steps is still {:.0}% the weights that the run starts \
                 from. Give --ema {} or less, or more steps.",
                100.0 * start_share,
                (suited * scale).floor() / scale
            ));
        }
    }
}
