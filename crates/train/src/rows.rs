//! Reads the user's data, and says what did not go in as it was.

use serde::Serialize;
use willfit_data::{Dataset, Place, Reader, Row, Tokenizer, TokenizerFiles};

use crate::event::Events;
use crate::source::ModelSource;
use crate::storage::Storage;
use crate::{Result, Settings};

/// What would be trained; the JSON of `willfit data`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DataReport {
    /// In the order of their files.
    pub rows: Vec<TokenRow>,
    /// Rows that lost their end to the length limit.
    pub cut: usize,
    /// Rows left out because they have nothing to train within the length limit.
    pub dropped: usize,
}

/// A row as transformers would hold it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TokenRow {
    /// The tokens.
    pub input_ids: Vec<u32>,
    /// As long as `input_ids`, not shifted, and -100 where nothing is trained.
    pub labels: Vec<i32>,
}

impl DataReport {
    pub(crate) fn new(data: &Dataset) -> Self {
        let row = |Row { input_ids, labels }: &Row| TokenRow { input_ids: input_ids.clone(), labels: labels.clone() };
        Self { rows: data.rows.iter().map(row).collect(), cut: data.cut.len(), dropped: data.dropped.len() }
    }
}

pub(crate) struct RowReader<'a> {
    pub settings: &'a Settings,
    pub source: &'a ModelSource,
    pub storage: &'a dyn Storage,
    pub events: &'a Events,
    /// Fetched when text first needs it, so that pre-tokenised rows need none.
    pub tokenizer: Option<Tokenizer>,
    pub tokenizer_files: Option<TokenizerFiles>,
}

impl RowReader<'_> {
    pub async fn read(&mut self, paths: &[String]) -> Result<Dataset> {
        let mut files = Vec::new();
        for path in paths {
            for file in self.storage.data(path).await? {
                let mut bytes = vec![0; file.size_bytes() as usize];
                file.read(0, &mut bytes).await?;
                files.push((file.name(), bytes));
            }
        }
        let mut parsed = self.parse(&files);
        if matches!(parsed, Err(willfit_data::Error::NeedsTokenizer { .. })) {
            self.fetch_tokenizer().await?;
            parsed = self.parse(&files);
        }
        let data = parsed?;
        let limit = self.max_length();
        let keep_all = format!("--max-length {} would keep every row whole", data.longest_before_cut);
        self.warn(&data.cut, &format!("cut to {limit} tokens"), &keep_all);
        let advice =
            if data.longest_before_cut > limit as usize { &keep_all } else { "Each needs an answer or a label" };
        self.warn(&data.dropped, &format!("left out, with nothing to train in the first {limit} tokens"), advice);
        let moved = "given the system message in the first user turn";
        self.warn(&data.system_merged, moved, "The model's template has no place for it");
        Ok(data)
    }

    pub async fn fetch_tokenizer(&mut self) -> Result<()> {
        if self.tokenizer.is_none() {
            self.tokenizer_files = self.source.tokenizer_files(self.settings, self.storage).await?;
            self.tokenizer = self.tokenizer_files.as_ref().map(Tokenizer::new).transpose()?;
            if self.tokenizer.as_ref().is_some_and(|tokenizer| !tokenizer.has_template()) {
                self.events.note("The model has no chat template, so any conversations take willfit's plain format.");
            }
        }
        Ok(())
    }

    fn max_length(&self) -> u32 {
        self.settings.max_length(self.source.model.max_positions)
    }

    fn parse(&self, files: &[(String, Vec<u8>)]) -> willfit_data::Result<Dataset> {
        let mut reader = Reader::new(self.tokenizer.as_ref(), self.max_length(), self.source.model.vocabulary);
        files.iter().try_for_each(|(name, bytes)| reader.add_file(name, bytes))?;
        reader.finish()
    }

    fn warn(&self, places: &[Place], what: &str, advice: &str) {
        const NAMED: usize = 5;
        let count = match places.len() {
            0 => return,
            1 => "1 row was".to_owned(),
            count => format!("{count} rows were"),
        };
        let named: Vec<_> = places.iter().take(NAMED).map(Place::to_string).collect();
        let more = if places.len() > NAMED { ", …" } else { "" };
        self.events.warn(format!("{count} {what} ({}{more}). {advice}.", named.join(", ")));
    }
}
