//! Files to a dataset, within a length limit and a vocabulary.

use tokenizers::parallelism::MaybeParallelIterator;

use crate::error::Fault;
use crate::record::{Record, not_read};
use crate::{Dataset, Error, Place, Result, Row, Tokenizer};

/// Lines tokenised at once: enough for all cores, few enough that what is cut off never piles up.
const BATCH_LINES: usize = 1024;

/// Whether a file found in a folder is data, going by its name.
pub fn reads_extension(name: &str) -> bool {
    matches!(extension(name).as_str(), "jsonl" | "ndjson" | "json" | "txt" | "md")
}

fn extension(name: &str) -> String {
    name.rsplit_once('.').map_or(String::new(), |(_, extension)| extension.to_lowercase())
}

pub struct Reader<'a> {
    tokenizer: Option<&'a Tokenizer>,
    max_length: usize,
    vocabulary: u32,
    dataset: Dataset,
}

/// What one line or one text file became, before the length limit. No rows means nothing to train.
#[derive(Default)]
struct Tokenised {
    rows: Vec<Row>,
    system_merged: bool,
}

impl<'a> Reader<'a> {
    pub fn new(tokenizer: Option<&'a Tokenizer>, max_length: u32, vocabulary: u32) -> Self {
        Self { tokenizer, max_length: max_length as usize, vocabulary, dataset: Dataset::default() }
    }

    /// Reads `.txt` and `.md` as one text, and any other name as JSON Lines.
    pub fn add_file(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = Place::whole(name);
        if self.max_length < 2 {
            let cause = format!("a row of {} tokens has nothing to predict", self.max_length);
            return Err(Fault::new(cause, "Set --max-length to 2 or more").at(file));
        }
        match extension(name).as_str() {
            "csv" | "tsv" => Err(not_read("a CSV or TSV file").at(file)),
            "parquet" => Err(not_read("a Parquet file").at(file)),
            "txt" | "md" => {
                let text = Record::Text(utf8(name, bytes)?.replace("\r\n", "\n"));
                let tokenised = self.tokenise(text, &file)?;
                self.keep(tokenised, file);
                Ok(())
            }
            _ => self.add_lines(name, utf8(name, bytes)?),
        }
    }

    /// Refuses data that leaves nothing to train.
    pub fn finish(self) -> Result<Dataset> {
        let Dataset { rows, dropped, longest_before_cut, .. } = &self.dataset;
        if !rows.is_empty() {
            return Ok(self.dataset);
        }
        let first = dropped.first().ok_or(Error::NoRows)?.clone();
        let cause = format!("neither this row nor any other ({} in all) has a token to train", dropped.len());
        let fault = if *longest_before_cut > self.max_length {
            let cause = format!("{cause} in its first {}; the longest has {longest_before_cut}", self.max_length);
            Fault::new(cause, "Raise --max-length")
        } else {
            Fault::new(cause, "A row needs an `assistant` message, some text, or a label other than -100")
        };
        Err(fault.at(first))
    }

    fn add_lines(&mut self, name: &str, text: &str) -> Result<()> {
        let lines: Vec<_> = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).collect();
        for batch in lines.chunks(BATCH_LINES) {
            let read = |&(line, number): &(&str, usize)| {
                let place = Place::line(name, number);
                let record = Record::parse(line).map_err(|fault| fault.at(place.clone()))?;
                Ok((self.tokenise(record, &place)?, place))
            };
            let in_parallel: Result<Vec<_>> = batch.into_maybe_par_iter().map(read).collect();
            // Threads stop at any bad line; the one to report is the first.
            for (tokenised, place) in in_parallel.or_else(|_| batch.iter().map(read).collect())? {
                self.keep(tokenised, place);
            }
        }
        Ok(())
    }

    fn tokenise(&self, record: Record, place: &Place) -> Result<Tokenised> {
        let tokenizer = || self.tokenizer.ok_or_else(|| Error::NeedsTokenizer { place: place.clone() });
        let located = |fault: Fault| fault.at(place.clone());
        let mut tokenised = Tokenised::default();
        match record {
            Record::Tokens(row) => tokenised.rows.push(row),
            Record::Text(text) if text.trim().is_empty() => {}
            Record::Text(text) => tokenised.rows = tokenizer()?.text_rows(&text, self.max_length).map_err(located)?,
            Record::Chat(messages) if !messages.iter().any(|message| message.is_answer()) => {}
            Record::Chat(messages) => {
                let (row, system_merged) = tokenizer()?.chat_row(&messages).map_err(located)?;
                tokenised = Tokenised { rows: vec![row], system_merged };
            }
        }
        tokenised.rows.iter().try_for_each(|row| self.check_vocabulary(row)).map_err(located)?;
        Ok(tokenised)
    }

    fn check_vocabulary(&self, row: &Row) -> Result<(), Fault> {
        let labels = row.labels.iter().filter_map(|&label| u32::try_from(label).ok());
        match row.input_ids.iter().copied().chain(labels).find(|&id| id >= self.vocabulary) {
            None => Ok(()),
            Some(id) => Err(Fault::new(
                format!("token id {id} is past the model's vocabulary of {}", self.vocabulary),
                "Use the tokenizer that belongs to this model",
            )),
        }
    }

    fn keep(&mut self, tokenised: Tokenised, place: Place) {
        let dataset = &mut self.dataset;
        let rows_before = dataset.rows.len();
        let mut longest = 0;
        for mut row in tokenised.rows {
            longest = longest.max(row.input_ids.len());
            row.input_ids.truncate(self.max_length);
            row.labels.truncate(self.max_length);
            row.input_ids.shrink_to_fit();
            row.labels.shrink_to_fit();
            if row.trained_tokens() > 0 {
                dataset.rows.push(row);
            }
        }
        dataset.longest_before_cut = dataset.longest_before_cut.max(longest);
        if dataset.rows.len() == rows_before {
            return dataset.dropped.push(place);
        }
        if tokenised.system_merged {
            dataset.system_merged.push(place.clone());
        }
        if longest > self.max_length {
            dataset.cut.push(place);
        }
    }
}

fn utf8<'a>(name: &str, bytes: &'a [u8]) -> Result<&'a str> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Fault::new("this is not UTF-8 text", "Save the file as uncompressed UTF-8").at(Place::line(name, line))
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}
