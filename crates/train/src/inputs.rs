//! The model's config, its tokenizer and the data, read and ready.

use std::sync::Arc;

use willfit_data::{Dataset, Message, Row, Tokenizer, TokenizerFiles, alpaca_prompt};
use willfit_models::PolicyRow;

use crate::event::Events;
use crate::inherit::Inherited;
use crate::planning::{InputBytes, Lengths};
use crate::robot::RobotData;
use crate::rows::{RowReader, data_error};
use crate::run::Fingerprints;
use crate::source::{AdapterSource, ModelSource, Origin};
use crate::storage::Storage;
use crate::{DataReport, Error, Result, Settings, Task, TokenRow};

/// The length of a sample's answer.
pub(crate) const SAMPLE_ANSWER_TOKENS: u32 = 64;
/// Random rows are made for this many steps, and then repeat.
pub(crate) const RANDOM_STEPS: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowSet {
    Data,
    HeldOut,
}

/// The user's files, as far as they have been read.
pub(crate) struct Inputs {
    pub settings: Settings,
    pub storage: Box<dyn Storage>,
    pub events: Events,
    pub source: ModelSource,
    /// The folder of the run whose settings fill in these.
    pub inherited_from: Option<String>,
    /// Shared so that an answer can be decoded while the run is busy with its next token.
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// Kept only by a full fine-tune, which saves them with its model.
    pub tokenizer_files: Option<TokenizerFiles>,
    /// A policy's rows, in place of the two below.
    pub robot: Option<RobotData>,
    data: Dataset,
    eval_data: Dataset,
}

impl Inputs {
    /// `adapter` is the one that the settings name.
    pub async fn read(
        mut settings: Settings,
        adapter: Option<&AdapterSource>,
        task: Task,
        storage: Box<dyn Storage>,
        events: Events,
    ) -> Result<Self> {
        let source = ModelSource::find(model_name(&settings)?, &*storage).await?;
        let inherited = Inherited::take(&mut settings, adapter, &source, task, &*storage, &events).await;
        if source.model.policy.is_some() {
            let inputs = Self::of_policy(settings, source, task, storage, events, None).await?;
            return Ok(Self { inherited_from: inherited.from, ..inputs });
        }
        settings.settle_for(&source.model)?;
        if task == Task::Evaluate && settings.eval_split.is_some() && !inherited.measures_split {
            events.warn(
                "--eval-split has no effect on a language model's evaluation, which takes all of --data. With no \
                 --data, it takes the rows that the run held out.",
            );
        }
        let max_length = settings.max_length(source.model.max_positions);
        settings.max_length = Some(max_length);
        let samples = task == Task::Chat || task.trains() && !settings.sample.is_empty();
        let saves_it =
            task == Task::Train && settings.is_full() && (source.origin == Origin::Local || !settings.random_weights);
        let read = async |settings: &Settings| {
            let mut reader = RowReader::new(settings, &source, &*storage, &events)?;
            let mut data = match task {
                Task::Chat => Dataset::default(),
                Task::Plan if settings.data.is_empty() => Dataset::default(),
                _ if settings.data.is_empty() && settings.random_weights => {
                    let rows = settings.batch() * settings.steps.unwrap_or(u32::MAX).min(RANDOM_STEPS);
                    Dataset::random(
                        rows as usize,
                        max_length,
                        source.model.vocabulary,
                        settings.seed.unwrap_or_default(),
                    )
                }
                _ => reader.read_data().await?,
            };
            let eval_data = match settings.eval_split {
                _ if !task.trains() && !inherited.measures_split => Dataset::default(),
                Some(share) if !data.sizes().is_empty() => split_off(&mut data, share, settings, &events)?,
                _ if settings.eval_data.is_empty() => Dataset::default(),
                _ => reader.read_held_out().await?,
            };
            if samples || saves_it || settings.tokenizer.is_some() {
                reader.fetch_tokenizer().await?;
            }
            Ok((data, eval_data, reader.tokenizer.map(Arc::new), reader.tokenizer_files.filter(|_| saves_it)))
        };
        let (mut data, mut eval_data, tokenizer, tokenizer_files) =
            inherited.read(&mut settings, &events, read).await?;
        if inherited.measures_split {
            data = std::mem::take(&mut eval_data);
        }
        settings.pack_rows(&mut data, max_length, task.trains())?;
        settings.pack_rows(&mut eval_data, max_length, false)?;
        let inputs = Self {
            settings,
            storage,
            events,
            source,
            inherited_from: inherited.from,
            tokenizer,
            tokenizer_files,
            robot: None,
            data,
            eval_data,
        };
        if inherited.held_out.is_some_and(|was| was != Fingerprints::of(&inputs).data) {
            inputs.events.warn(
                "These are not the rows that the run held out, so some may have been trained: its data, or how it is \
                 read, has changed. Put the data back as it was, or give rows of your own with --data.",
            );
        }
        if task == Task::Chat {
            inputs.tokenizer()?;
        }
        Ok(inputs)
    }

    /// `given` rows stand in for the data, in tests.
    pub async fn of_policy(
        mut settings: Settings,
        source: ModelSource,
        task: Task,
        storage: Box<dyn Storage>,
        events: Events,
        given: Option<Vec<PolicyRow>>,
    ) -> Result<Self> {
        settings.settle_for(&source.model)?;
        let (inherited_from, tokenizer, tokenizer_files, robot, data, eval_data) = Default::default();
        let mut inputs = Self {
            settings,
            storage,
            events,
            source,
            inherited_from,
            tokenizer,
            tokenizer_files,
            robot,
            data,
            eval_data,
        };
        inputs.read_robot(task, given).await?;
        let saves_it = task == Task::Train && inputs.settings.is_full() && inputs.source.origin != Origin::BuiltIn;
        if saves_it && inputs.tokenizer_files.is_none() {
            inputs.tokenizer_files = inputs.source.tokenizer_files(&inputs.settings, &*inputs.storage).await?;
        }
        Ok(inputs)
    }

    pub fn tokenizer(&self) -> Result<&Arc<Tokenizer>> {
        let missing =
            || Error::bad_input(self.source.folder.name(), "there is no tokenizer.json", "Give one with --tokenizer");
        self.tokenizer.as_ref().ok_or_else(missing)
    }

    /// Of the data, or of the held-out data.
    pub fn row_count(&self, set: RowSet) -> usize {
        self.robot.as_ref().map_or_else(|| self.dataset(set).row_count(), |robot| robot.row_count(set))
    }

    pub fn rows(&self, set: RowSet, indices: impl IntoIterator<Item = usize>) -> Result<Vec<Row>> {
        self.dataset(set).pieces(indices).map_err(data_error)
    }

    pub fn lengths(&self, set: RowSet) -> Option<Lengths> {
        self.robot.as_ref().map_or_else(|| Lengths::of(self.dataset(set)), |robot| robot.lengths(set))
    }

    pub fn bytes(&self) -> InputBytes {
        let tokenizer_bytes = self.tokenizer.as_ref().map_or(0, |tokenizer| tokenizer.host_bytes());
        InputBytes {
            held: self.data.held_bytes() + self.eval_data.held_bytes() + tokenizer_bytes,
            reading: self.data.reading_bytes.max(self.eval_data.reading_bytes),
        }
    }

    /// Changes when any token or label does, or their order.
    pub fn fingerprint(&self, set: RowSet) -> u64 {
        self.robot.as_ref().map_or_else(|| self.dataset(set).fingerprint(), |robot| robot.fingerprint(set))
    }

    /// With up to `most` rows, all in memory at once.
    pub fn report(&self, most: usize) -> DataReport {
        let rows: Result<_> =
            (0..self.data.sizes().len().min(most)).map(|index| TokenRow::of(&self.data, index)).collect();
        let rows = rows.inspect_err(|error| self.events.warn(format!("The rows cannot be shown: {error}")));
        DataReport::new(&self.data, rows.unwrap_or_default())
    }

    fn dataset(&self, set: RowSet) -> &Dataset {
        if set == RowSet::Data { &self.data } else { &self.eval_data }
    }

    /// The tokens that an answer continues, written as the settings write a row.
    pub fn prompt(&self, mut messages: Vec<Message>) -> Result<Vec<u32>> {
        // A row has Alpaca's words in its last question only. The user may have typed them already.
        let is_bare = |last: &&mut Message| last.role == "user" && !last.content.contains("### Instruction:");
        if let Some(last) = messages.last_mut().filter(is_bare).filter(|_| self.settings.alpaca_prompt) {
            last.content = alpaca_prompt(&last.content, &[]);
        }
        let has_system = messages.iter().any(|message| message.role == "system");
        if let Some(system) = self.settings.system_prompt.as_ref().filter(|_| !has_system) {
            messages.insert(0, Message::new("system", system));
        }
        Ok(self.tokenizer()?.prompt(&messages)?)
    }

    pub fn sample_tokens(&self) -> Result<u32> {
        let mut longest = 0;
        for prompt in &self.settings.sample {
            let prompt_tokens = self.prompt(vec![Message::new("user", prompt)])?.len();
            longest = longest.max(prompt_tokens as u32 + SAMPLE_ANSWER_TOKENS);
        }
        Ok(longest)
    }
}

fn split_off(data: &mut Dataset, share: f64, settings: &Settings, events: &Events) -> Result<Dataset> {
    let too_few = || Error::bad_input("--eval-split", "the data has only one row", "Give more data");
    let held_out = data.split_off(share, settings.seed.unwrap_or_default()).ok_or_else(too_few)?;
    let (held, kept) = (held_out.sizes().len(), data.sizes().len());
    events.note(format!("Holding out {held} of {} rows for validation.", held + kept));
    Ok(held_out)
}

pub(crate) fn model_name(settings: &Settings) -> Result<&str> {
    let next_step = "Give a hub id, a folder, or a built-in size such as smollm2-135m";
    settings.model.as_deref().ok_or_else(|| Error::bad_input("--model", "no model was named", next_step))
}

impl Lengths {
    fn of(data: &Dataset) -> Option<Self> {
        let sizes = || data.sizes().iter();
        Some(Self {
            robot_bytes: 0,
            robot_row_bytes: 0,
            shortest_sample: sizes().map(|size| size.tokens).min()?,
            shortest_useful: sizes().map(|size| size.first_trained).min()? + 1,
            rows: data.row_lengths(),
            trained_tokens: data.trained_tokens(),
        })
    }
}
