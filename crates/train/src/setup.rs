//! Everything up to the first allocation: the config, the data, the device and the plan.

mod warnings;

use std::collections::HashMap;
use std::sync::Arc;

use willfit_models::PolicyRow;

use crate::device::Chosen;
use crate::event::Events;
use crate::inputs::{Inputs, RowSet, model_name};
use crate::planning::{Hardware, Problem, Solution};
use crate::ranks::Ranks;
use crate::source::{AdapterSource, ModelSource, Origin, TrainedBase};
use crate::storage::Storage;
use crate::weights::Stored;
use crate::{DataReport, Device, Error, ErrorKind, Event, PlanReport, Result, Settings, Size, StopHandle, Task};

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
        setup.give_warnings();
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
}
