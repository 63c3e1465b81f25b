//! Whatever uses a run's weights writes prompts and reads data as that run did, unless it is told otherwise.

use willfit_job::event::Events;
use willfit_job::scorer::Scorer;
use willfit_job::settings::Role;
use willfit_job::storage::Storage;
use willfit_job::words::shortened;
use willfit_job::{ErrorKind, Objective, Result, Settings, Task, Trouble};
use willfit_weights::source::{AdapterSource, ModelSource, Origin, RunRecord};

/// What some settings have taken from the run that made their weights.
#[derive(Default)]
pub struct Inherited {
    /// That run's folder.
    pub from: Option<String>,
    /// Whether the rows to measure are those that the run split off its data.
    pub measures_split: bool,
    /// The fingerprint that those rows had.
    pub held_out: Option<String>,
    /// These apply only to data that has them, so they wait until it is read.
    columns: Settings,
}

impl Inherited {
    /// Fills in what `settings` leave unset, from the adapter's run or else from the model's.
    pub async fn take(
        settings: &mut Settings,
        adapter: Option<&AdapterSource>,
        source: &ModelSource,
        task: Task,
        storage: &dyn Storage,
        events: &Events,
    ) -> Self {
        let is_trained_model = source.origin == Origin::Local && !settings.random_weights;
        let of_model;
        let (record, folder) = match adapter {
            _ if settings.no_inherit => return Self::default(),
            Some(AdapterSource { record: Some(record), folder, .. }) => (record, folder.name()),
            _ if is_trained_model => {
                // A record that cannot be read is warned of once the model is set up.
                of_model = RunRecord::read(&*source.folder).await;
                let Ok(Some(record)) = &of_model else { return Self::default() };
                (record, source.folder.name())
            }
            _ => return Self::default(),
        };
        let (run, is_policy) = (record.settings_here(storage), source.model.policy.is_some());
        let (mut offered, mut inherited) = (Settings::default(), Self::default());
        // A policy's own settings are taken with its statistics, where its data is read.
        if !is_policy {
            let own = settings.given();
            let mut all = run.handed_down(source.model.max_positions);
            // These are two ways to say what the prompt is.
            if settings.prompt_template.is_some() {
                (all.prompt_column, all.alpaca_prompt) = (None, false);
            } else if settings.prompt_column.is_some() || settings.alpaca_prompt {
                all.prompt_template = None;
            }
            let takes_prompts = task == Task::Chat || !settings.sample.is_empty();
            if let Some(template) = all.prompt_template.as_ref().filter(|_| takes_prompts) {
                let template = shortened(template);
                events.note(format!("The run in {folder} made its prompts as {template}, so write yours that way."));
            }
            inherited.columns = all.only(&|key| Role::of(key) == Role::Columns && !own.contains_key(key));
            offered = all.only(&|key| match Role::of(key) {
                Role::Prompt => true,
                role => role == Role::Rows && task != Task::Chat,
            });
            offered.tokenizer = adapter.and_then(AdapterSource::tokenizer);
            // How supervised rows are packed and masked means nothing to other objectives, or to answers.
            if settings.objective() != Objective::Sft || settings.scores_answers() {
                offered.pack = None;
            }
            let suits =
                |key: &str| Settings::owners_of(key).is_none_or(|owners| owners.contains(&settings.objective()));
            (offered, inherited.columns) = (offered.only(&suits), inherited.columns.only(&suits));
        }
        if task == Task::Evaluate {
            storage.pin(&record.hub_commits);
            inherited.measures_split = offer_held_out(&mut offered, settings, &run, storage);
            inherited.held_out = inherited.measures_split.then(|| record.fingerprints.held_out.clone());
            if !offered.data.is_empty() && settings.objective.is_none_or(|own| own == run.objective()) {
                offered = offered.overridden_by(&way_of_measuring(&run));
            }
            // It picks the rows of a split, and a policy's noise.
            offered.seed = run.seed.filter(|&seed| seed != 0 && (inherited.measures_split || is_policy));
        }
        settings.inherit(&offered, &folder, events);
        Self { from: Some(folder), ..inherited }
    }

    /// Does `read` with the run's columns, which then stay in `settings`; or without them, for data of another shape.
    pub async fn read<T>(
        &self,
        settings: &mut Settings,
        events: &Events,
        read: impl AsyncFn(&Settings) -> Result<T>,
    ) -> Result<T> {
        let Some(folder) = self.from.as_ref().filter(|_| self.columns != Settings::default()) else {
            return read(settings).await;
        };
        if settings.data.is_empty() {
            return read(settings).await;
        }
        let refusal = match read(&self.columns.overridden_by(settings)).await {
            Ok(found) => {
                settings.inherit(&self.columns, folder, events);
                return Ok(found);
            }
            Err(error) if error.kind() == ErrorKind::BadInput && error.trouble() != Some(Trouble::Row) => error,
            Err(error) => return Err(error),
        };
        let columns = self.columns.shown_as_flags();
        let names_columns = settings.given().keys().any(|key| Role::of(key) == Role::Columns);
        match read(settings).await {
            Ok(found) => {
                events.note(format!("The run in {folder} had {columns}. This data does not, and is read without."));
                Ok(found)
            }
            Err(error) if names_columns || error.trouble() == Some(Trouble::Row) => Err(error),
            Err(error) if error.to_string() == refusal.to_string() => Err(error),
            Err(_) => Err(refusal.and(format!("It was read with {columns}, as in the run in {folder}."))),
        }
    }
}

/// How a run measured its held-out rows. A record may come from anyone, so no program that it names is run.
fn way_of_measuring(run: &Settings) -> Settings {
    const KEYS: [&str; 6] = ["objective", "beta", "loss_type", "desirable_weight", "undesirable_weight", "max_tokens"];
    let mut way = run.only(&|key| KEYS.contains(&key));
    if run.metric.iter().all(|name| Scorer::is_built_in(name)) {
        (way.generate, way.metric) = (run.generate, run.metric.clone());
    }
    if run.reward.iter().all(|name| Scorer::is_built_in(name)) {
        (way.reward, way.reward_weights) = (run.reward.clone(), run.reward_weights.clone());
    }
    way
}

/// With no `--data`, offers the run's held-out rows, and says if they were split off its data. With its held-out files
/// as `--data`, offers the same slice of them.
fn offer_held_out(offered: &mut Settings, own: &Settings, run: &Settings, storage: &dyn Storage) -> bool {
    let lasting = |path: &String| storage.locate(path).map_or_else(|| path.clone(), |found| found.lasting_path);
    let is_split = own.data.is_empty() && !run.data.is_empty() && run.eval_split.is_some();
    if is_split {
        (offered.data, offered.data_slice) = (run.data.clone(), run.data_slice.clone());
        offered.eval_split = run.eval_split;
    } else if own.data.is_empty() || own.data.iter().map(lasting).eq(run.eval_data.iter().map(lasting)) {
        (offered.data, offered.data_slice) = (run.eval_data.clone(), run.eval_slice.clone());
    }
    is_split
}
