//! The model's config, its tokenizer and the data, read and ready.

use std::sync::Arc;

use willfit_data::{Dataset, Message, Row, Tokenizer, TokenizerFiles, alpaca_prompt};
use willfit_job::event::Events;
use willfit_job::planning::{InputBytes, Lengths};
use willfit_job::storage::Storage;
use willfit_job::{Error, Result, Settings, Task};
use willfit_models::PolicyRow;
use willfit_weights::fingerprints::{Fingerprints, hex};
use willfit_weights::source::{AdapterSource, ModelSource, Origin};

use crate::inherit::Inherited;
use crate::robot::Reading;
use crate::row_set::{RANDOM_STEPS, RowSet};
use crate::rows::RowReader;
use crate::{DataReport, RobotData, TokenRow};

/// The length of a sample's answer.
pub const SAMPLE_ANSWER_TOKENS: u32 = 64;

/// What a byte of JSON takes once it is parsed, in rows that are mostly text and ids.
const PARSED_BYTES: u64 = 8;

/// The user's files, as far as they have been read.
pub struct Inputs {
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
        let source = match task {
            Task::Plan => ModelSource::find_to_plan(settings.model_name()?, &*storage).await?,
            _ => ModelSource::find(settings.model_name()?, &*storage).await?,
        };
        let inherited = Inherited::take(&mut settings, adapter, &source, task, &*storage, &events).await;
        if source.model.policy.is_some() {
            let inputs = Self::of_policy(settings, source, task, storage, events, None).await?;
            return Ok(Self { inherited_from: inherited.from, ..inputs });
        }
        settings.resolve_for(&source.model)?;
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
            let answers = settings.scores_answers() && task != Task::Chat;
            if settings.eval_split.is_some() {
                reader.keep_questions();
            }
            let mut data = match task {
                Task::Chat => Dataset::default(),
                Task::Plan if settings.data.is_empty() => Dataset::default(),
                _ if settings.data.is_empty() && settings.random_weights && !answers => {
                    let rows =
                        settings.batch() * settings.group_rows() * settings.steps.unwrap_or(u32::MAX).min(RANDOM_STEPS);
                    let seed = settings.seed.unwrap_or_default();
                    let mut data = Dataset::random(rows as usize, max_length, source.model.vocabulary, seed);
                    data.has_pairs = settings.group_rows() == 2;
                    data
                }
                Task::Evaluate => reader.read_measured(RowReader::read_data).await?,
                _ => reader.read_data().await?,
            };

            let eval_data = match settings.eval_split {
                _ if !task.trains() && !inherited.measures_split => Dataset::default(),
                Some(share) if !data.sizes().is_empty() => split_off(&mut data, share, settings, &events)?,
                _ if settings.eval_data.is_empty() => Dataset::default(),
                _ => reader.read_measured(RowReader::read_held_out).await?,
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
        if inherited.held_out.is_some_and(|was| was != inputs.fingerprints().data) {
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
        settings.resolve_for(&source.model)?;
        let mut reading = Reading { settings, storage, events, source, tokenizer_files: None };
        let robot = reading.read(task, given).await?;
        let Reading { settings, storage, events, source, mut tokenizer_files } = reading;
        let saves_it = task == Task::Train && settings.is_full() && source.origin != Origin::BuiltIn;
        if saves_it && tokenizer_files.is_none() {
            tokenizer_files = source.tokenizer_files(&settings, &*storage).await?;
        }
        Ok(Self {
            settings,
            storage,
            events,
            source,
            inherited_from: None,
            tokenizer: None,
            tokenizer_files,
            robot,
            data: Dataset::default(),
            eval_data: Dataset::default(),
        })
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
        Ok(self.dataset(set).pieces(indices)?)
    }

    pub fn lengths(&self, set: RowSet) -> Option<Lengths> {
        self.robot.as_ref().map_or_else(|| lengths_of(self.dataset(set)), |robot| robot.lengths(set))
    }

    pub fn bytes(&self) -> InputBytes {
        let given_bytes: usize = self.settings.held_rows.iter().map(|held| held.store.host_bytes()).sum();
        let tokenizer_bytes = self.tokenizer.as_ref().map_or(0, |tokenizer| tokenizer.host_bytes());
        InputBytes {
            held: self.data.held_bytes() + self.eval_data.held_bytes() + tokenizer_bytes + given_bytes as u64,
            question: PARSED_BYTES
                * self.data.questions.longest_bytes.max(self.eval_data.questions.longest_bytes) as u64,
            reading: self.data.reading_bytes.max(self.eval_data.reading_bytes),
        }
    }

    /// All but the weights', which are known only once they are loaded.
    pub fn fingerprints(&self) -> Fingerprints {
        let of_rows = match &self.robot {
            Some(robot) => robot.fingerprints(&self.settings),
            None => Fingerprints {
                data: hex(self.data.fingerprint()),
                held_out: hex(self.eval_data.fingerprint()),
                ..Fingerprints::default()
            },
        };
        Fingerprints {
            config: Fingerprints::of_config(&self.source.config),
            template: self.tokenizer.as_deref().map(Fingerprints::of_template),
            vocabulary: self.tokenizer.as_deref().map(Fingerprints::of_vocabulary),
            ..of_rows
        }
    }

    /// With up to `most` rows, all in memory at once.
    pub fn report(&self, most: usize) -> DataReport {
        let rows: Result<_> =
            (0..self.data.sizes().len().min(most)).map(|index| TokenRow::of(&self.data, index)).collect();
        let rows = rows.inspect_err(|error| self.events.warn(format!("The rows cannot be shown: {error}")));
        DataReport::new(&self.data, rows.unwrap_or_default())
    }

    pub fn dataset(&self, set: RowSet) -> &Dataset {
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
    let (held, kept) = (held_out.group_count(), data.group_count());
    events.note(format!("Holding out {held} of {} rows for validation.", held + kept));
    Ok(held_out)
}

fn lengths_of(data: &Dataset) -> Option<Lengths> {
    let sizes = || data.sizes().iter();
    Some(Lengths {
        robot_bytes: 0,
        robot_row_bytes: 0,
        shortest_sample: sizes().map(|size| size.tokens).min()?,
        shortest_useful: sizes().map(|size| size.first_trained).min()? + 1,
        rows: data.row_lengths(),
        questions: data.questions.rows().count() as u32,
        longest_prompt: data.questions.longest_tokens,
        longest_mixed: sizes().map(|size| size.first_trained).max()?
            + sizes().map(|size| size.tokens - size.first_trained).max()?,
        trained_tokens: data.trained_tokens(),
    })
}
