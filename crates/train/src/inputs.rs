//! The model's config, its tokenizer and the data, read and ready.

use willfit_data::{Dataset, Message, Row, Tokenizer, TokenizerFiles};

use crate::event::Events;
use crate::planning::Lengths;
use crate::rows::RowReader;
use crate::source::{ModelSource, Origin};
use crate::storage::Storage;
use crate::{DataReport, Error, Result, Settings, Task};

/// The length of a sample's answer.
pub(crate) const SAMPLE_ANSWER_TOKENS: u32 = 64;
/// Random rows are made for this many steps, and then repeat.
const RANDOM_STEPS: u32 = 4;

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
    pub tokenizer: Option<Tokenizer>,
    /// Kept only by a full fine-tune, which saves them with its model.
    pub tokenizer_files: Option<TokenizerFiles>,
    data: Dataset,
    eval_data: Dataset,
}

impl Inputs {
    pub async fn read(mut settings: Settings, task: Task, storage: Box<dyn Storage>, events: Events) -> Result<Self> {
        let Some(name) = &settings.model else {
            let next_step = "Give a hub id, a folder, or a built-in size such as smollm2-135m";
            return Err(Error::bad_input("--model", "no model was named", next_step));
        };
        let source = ModelSource::find(name, &*storage).await?;
        let max_length = settings.max_length(source.model.max_positions);
        settings.max_length = Some(max_length);
        let mut reader = RowReader {
            settings: &settings,
            source: &source,
            storage: &*storage,
            events: &events,
            tokenizer: None,
            tokenizer_files: None,
        };
        let data = match task {
            Task::Chat => Dataset::default(),
            _ if !settings.data.is_empty() => reader.read(&settings.data).await?,
            Task::Plan => Dataset::default(),
            _ if settings.random_weights => {
                let rows = settings.batch() * settings.steps.unwrap_or(u32::MAX).min(RANDOM_STEPS);
                Dataset::random(rows as usize, max_length, source.model.vocabulary, settings.seed.unwrap_or_default())
            }
            _ => {
                return Err(Error::bad_input(
                    "--data",
                    "no data was named",
                    "Give a .jsonl, .txt or .md file, or a folder",
                ));
            }
        };
        let validates = task.trains() && !settings.eval_data.is_empty();
        let eval_data = if validates { reader.read(&settings.eval_data).await? } else { Dataset::default() };
        let samples = task == Task::Chat || task.trains() && !settings.sample.is_empty();
        let saves_it =
            task == Task::Train && settings.is_full() && (source.origin == Origin::Local || !settings.random_weights);
        if samples || saves_it || settings.tokenizer.is_some() {
            reader.fetch_tokenizer().await?;
        }
        let (tokenizer, tokenizer_files) = (reader.tokenizer, reader.tokenizer_files.filter(|_| saves_it));
        let inputs = Self { settings, storage, events, source, tokenizer, tokenizer_files, data, eval_data };
        if task == Task::Chat {
            inputs.tokenizer()?;
        }
        Ok(inputs)
    }

    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        let missing =
            || Error::bad_input(self.source.folder.name(), "there is no tokenizer.json", "Give one with --tokenizer");
        self.tokenizer.as_ref().ok_or_else(missing)
    }

    /// Of the data, or of the held-out data.
    pub fn row_count(&self, set: RowSet) -> usize {
        self.dataset(set).rows.len()
    }

    pub fn rows(&self, set: RowSet, indices: impl IntoIterator<Item = usize>) -> Result<Vec<Row>> {
        Ok(indices.into_iter().map(|index| self.dataset(set).rows[index].clone()).collect())
    }

    pub fn lengths(&self, set: RowSet) -> Option<Lengths> {
        Lengths::of(self.dataset(set))
    }

    /// Changes when any token or label does, or their order.
    pub fn fingerprint(&self, set: RowSet) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for row in &self.dataset(set).rows {
            hasher.update(&(row.input_ids.len() as u64).to_le_bytes());
            hasher.update(bytemuck::cast_slice(&row.input_ids));
            hasher.update(bytemuck::cast_slice(&row.labels));
        }
        hasher.digest()
    }

    pub fn report(&self) -> DataReport {
        DataReport::new(&self.data)
    }

    fn dataset(&self, set: RowSet) -> &Dataset {
        if set == RowSet::Data { &self.data } else { &self.eval_data }
    }

    pub fn sample_tokens(&self) -> Result<u32> {
        let mut longest = 0;
        for prompt in &self.settings.sample {
            let prompt_tokens = self.tokenizer()?.prompt(&[Message::new("user", prompt)])?.len();
            longest = longest.max(prompt_tokens as u32 + SAMPLE_ANSWER_TOKENS);
        }
        Ok(longest)
    }
}

impl Lengths {
    fn of(data: &Dataset) -> Option<Self> {
        let first_trained = data.rows.iter().filter_map(|row| row.labels.iter().position(|&label| label >= 0));
        Some(Self {
            shortest_useful: first_trained.min()? as u32 + 1,
            rows: data.rows.iter().map(|row| row.input_ids.len() as u32).collect(),
            trained_tokens: data.rows.iter().map(|row| row.trained_tokens() as u64).sum(),
        })
    }
}

/// What the data takes of the host's memory.
pub(crate) fn data_host_bytes(lengths: &Lengths) -> u64 {
    lengths.rows.iter().map(|&tokens| 8 * u64::from(tokens)).sum()
}
