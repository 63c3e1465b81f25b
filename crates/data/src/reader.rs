//! Files to a dataset, within a length limit and a vocabulary.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokenizers::parallelism::MaybeParallelIterator;
use willfit_formats::File;

use crate::chat::Changes;
use crate::containers::{self, Item, Raw};
use crate::dataset::Tokens;
use crate::error::Fault;
use crate::message::Conversation;
use crate::shapes::{Record, Unused};
use crate::store::Store;
use crate::text::{Passage, TextRows, TextTokens};
use crate::{Columns, Dataset, Error, Place, Result, Row, RowSize, Spill, Tokenizer, UNTRAINED};

/// Rows tokenised at once: enough for all cores, few enough that their tokens never pile up.
const BATCH_ROWS: usize = 1024;
const MAX_UNUSED_FIELDS: usize = 20;

#[derive(Clone, Default)]
pub struct Options {
    pub max_length: u32,
    pub vocabulary: u32,
    pub columns: Columns,
    pub skip_bad_rows: bool,
    /// Replaces each conversation's system message.
    pub system_prompt: Option<String>,
    pub train_on_prompt: bool,
    /// A conversation that trains only its last answer also gives a row for each earlier one.
    pub split_answers: bool,
    /// Plain text gets no EOS.
    pub no_eos: bool,
    /// Without it, all tokens stay in memory.
    pub spill: Option<Spill>,
    /// For a look at the start of the data: reading stops soon after this many bytes of rows.
    pub enough_bytes: Option<u64>,
}

pub struct Reader<'a> {
    tokenising: Tokenising<'a>,
    dataset: Dataset,
    store: Store,
    text_rows: TextRows,
    read_bytes: u64,
    stopped_early: bool,
}

/// The part of a reader that all cores share.
#[derive(Clone, Copy)]
struct Tokenising<'a> {
    tokenizer: Option<&'a Tokenizer>,
    options: &'a Options,
}

/// What a raw row became, before the length limit.
enum Tokenised {
    Rows(Vec<(Row, Changes)>),
    Text(TextTokens),
    Nothing,
    NeedsTokenizer,
}

impl<'a> Reader<'a> {
    pub fn new(tokenizer: Option<&'a Tokenizer>, options: &'a Options) -> Self {
        Self {
            tokenising: Tokenising { tokenizer, options },
            dataset: Dataset::default(),
            store: Store::new(options.spill),
            text_rows: TextRows::new(options.no_eos),
            read_bytes: 0,
            stopped_early: false,
        }
    }

    pub async fn add_file(&mut self, file: &dyn File) -> Result<()> {
        let (name, options) = (file.name(), self.tokenising.options);
        if options.max_length < 2 {
            let cause = format!("a row of {} tokens has nothing to predict", options.max_length);
            return Err(Fault::new(cause, "Set --max-length to 2 or more").at(Place::whole(&name)));
        }
        if self.stopped_early {
            return Ok(());
        }
        let mut sink = |items: Vec<Item>, size_bytes: usize| {
            self.stopped_early = options.enough_bytes.is_some_and(|enough| self.read_bytes >= enough)
                && !items.is_empty()
                && !self.dataset.sizes.is_empty();
            self.read_bytes += size_bytes as u64;
            let mut items = items.into_iter();
            while items.len() > 0 && !self.stopped_early {
                self.add_batch(&name, items.by_ref().take(BATCH_ROWS).collect())?;
            }
            Ok(!self.stopped_early)
        };
        containers::read(file, &options.columns, &mut sink).await
    }

    /// Makes the rows read since the last call one source of a stream.
    pub fn end_source(&mut self, name: &str) -> Result<()> {
        let Dataset { sizes, source_ends, .. } = &mut self.dataset;
        if sizes.len() == source_ends.last().copied().unwrap_or(0) {
            let fault = Fault::new("this source has a weight, but no row to train", "Fill it, or leave it out");
            return Err(fault.at(Place::whole(name)));
        }
        source_ends.push(sizes.len());
        Ok(())
    }

    /// Whether [`Options::enough_bytes`] left rows unread.
    pub fn stopped_early(&self) -> bool {
        self.stopped_early
    }

    /// Refuses data that leaves nothing to train.
    pub fn finish(self) -> Result<Dataset> {
        let (mut dataset, max_length) = (self.dataset, self.tokenising.options.max_length as usize);
        if !dataset.sizes.is_empty() {
            dataset.sizes.shrink_to_fit();
            return Ok(Dataset { tokens: Tokens::Stored(Rc::new(self.store)), ..dataset });
        }
        let Dataset { dropped, skipped, longest_before_cut, .. } = dataset;
        let Some(first) = dropped.first.into_iter().next() else {
            return Err(skipped.first.into_iter().next().unwrap_or(Error::NoRows));
        };
        let cause = format!("neither this row nor any other ({} in all) has a token to train", dropped.count);
        let fault = if longest_before_cut > max_length {
            let cause = format!("{cause} in its first {max_length}; the longest has {longest_before_cut}");
            Fault::new(cause, "Raise --max-length")
        } else {
            Fault::new(cause, "A row needs an `assistant` message, an answer, some text, or a label other than -100")
        };
        Err(fault.at(first))
    }

    fn add_batch(&mut self, file: &str, items: Vec<Item>) -> Result<()> {
        let tokenising = self.tokenising;
        let stops = |fault: &Fault| fault.is_fatal() || !tokenising.options.skip_bad_rows;
        // Threads leave the rows after one that stops the reading, and still do those before it.
        let first_stop = AtomicUsize::new(usize::MAX);
        let tokenise = |(index, Item { line, row, raw }): (usize, Item)| {
            let result = (index < first_stop.load(Ordering::Relaxed)).then(|| tokenising.raw(raw))?;
            if result.as_ref().is_err_and(stops) {
                first_stop.fetch_min(index, Ordering::Relaxed);
            }
            Some((line, row, result))
        };
        let results: Vec<_> =
            Vec::from_iter(items.into_iter().enumerate()).into_maybe_par_iter().map(tokenise).collect();
        for (line, row, result) in results.into_iter().flatten() {
            let place = || Place { file: file.into(), line, row };
            match result {
                Ok((tokenised, unused)) => {
                    self.keep(tokenised, place)?;
                    for name in unused {
                        if self.dataset.unused_fields.len() < MAX_UNUSED_FIELDS {
                            self.dataset.unused_fields.insert(name);
                        }
                    }
                }
                Err(fault) if !stops(&fault) => self.dataset.skipped.add(|| fault.at(place())),
                // If the very first row is bad, the rest likely are too.
                Err(fault) if fault.is_fatal() || self.dataset.sizes.is_empty() => return Err(fault.at(place())),
                Err(fault) => return Err(Error::BadRow(Box::new(fault.at(place())))),
            }
        }
        Ok(())
    }

    fn keep(&mut self, tokenised: Tokenised, place: impl Fn() -> Place + Copy) -> Result<()> {
        let max_length = self.tokenising.options.max_length as usize;
        match tokenised {
            Tokenised::NeedsTokenizer => return Err(Error::NeedsTokenizer { place: place() }),
            Tokenised::Nothing => self.dataset.dropped.add(place),
            Tokenised::Text(tokens) => {
                for row in self.text_rows.push(tokens, max_length) {
                    self.store(row)?;
                }
            }
            Tokenised::Rows(rows) => {
                for (row, changes) in rows {
                    self.keep_row(row, changes, place)?;
                }
            }
        }
        Ok(())
    }

    fn keep_row(&mut self, row: Row, changes: Changes, place: impl Fn() -> Place + Copy) -> Result<()> {
        let is_cut = row.input_ids.len() > self.tokenising.options.max_length as usize;
        let is_kept = self.store(row)?;
        let Dataset { cut, dropped, system_merged, reasoning_dropped, answers_untrained, .. } = &mut self.dataset;
        let tallies = [
            (dropped, !is_kept),
            (cut, is_kept && is_cut),
            (system_merged, is_kept && changes.system_merged),
            (reasoning_dropped, is_kept && changes.reasoning_dropped),
            (answers_untrained, is_kept && changes.answers_untrained),
        ];
        tallies.into_iter().filter(|(_, applies)| *applies).for_each(|(tally, _)| tally.add(place));
        Ok(())
    }

    /// Cuts the row to the length limit, and keeps it if that leaves something to train.
    fn store(&mut self, mut row: Row) -> Result<bool> {
        let max_length = self.tokenising.options.max_length as usize;
        self.dataset.longest_before_cut = self.dataset.longest_before_cut.max(row.input_ids.len());
        row.input_ids.truncate(max_length);
        row.labels.truncate(max_length);
        let Some(first_trained) = row.labels.iter().position(|&label| label != UNTRAINED) else { return Ok(false) };
        let (offset, has_labels) = self.store.push(&row).map_err(Error::Scratch)?;
        let [tokens, trained_tokens, first_trained] =
            [row.input_ids.len(), row.trained_tokens(), first_trained].map(|count| count as u32);
        self.dataset.sizes.push(RowSize { tokens, trained_tokens, first_trained, has_labels, offset });
        Ok(true)
    }
}

impl Tokenising<'_> {
    fn raw(self, raw: Raw) -> Result<(Tokenised, Unused), Fault> {
        let (record, unused) = match raw {
            Raw::Bad(fault) => return Err(fault),
            Raw::Json(bytes) => Record::from_json(&bytes, &self.options.columns)?,
            Raw::Fields(fields) => Record::from_fields(fields, &self.options.columns)?,
            // A text with a passage left out would read on as if it had never been there.
            Raw::Passage(passage) => return Ok((self.passage(passage).map_err(Fault::fatal)?, Unused::new())),
        };
        Ok((self.within_vocabulary(self.record(record)?)?, unused))
    }

    fn record(self, record: Record) -> Result<Tokenised, Fault> {
        let mut rows = match (record, self.tokenizer) {
            (Record::Nothing, _) => return Ok(Tokenised::Nothing),
            (Record::Tokens(tokens), _) => vec![(tokens, Changes::default())],
            (_, None) => return Ok(Tokenised::NeedsTokenizer),
            (Record::Text(text), Some(tokenizer)) => {
                return tokenizer.text_tokens(None, &text, true).map(Tokenised::Text);
            }
            (Record::Chat(conversation), Some(tokenizer)) => self.chat(conversation, tokenizer)?,
            (Record::Completion(prompt, rest), Some(tokenizer)) => match self.options.system_prompt {
                Some(_) => self.chat(Conversation::exchange(&prompt, &rest), tokenizer)?,
                None => vec![tokenizer.completion_row(&prompt, &rest)?],
            },
        };
        for (row, _) in rows.iter_mut().filter(|_| self.options.train_on_prompt) {
            *row = Row::all_trained(std::mem::take(&mut row.input_ids));
        }
        Ok(Tokenised::Rows(rows))
    }

    fn chat(self, mut conversation: Conversation, tokenizer: &Tokenizer) -> Result<Vec<(Row, Changes)>, Fault> {
        if let Some(system) = &self.options.system_prompt {
            conversation.set_system(system);
        }
        if !tokenizer.trains_only_last(&conversation) {
            return Ok(vec![tokenizer.chat_row(&conversation)?]);
        }
        let whole = conversation.messages.len();
        let mut earlier = (1..whole).rev().filter(|&count| conversation.messages[count - 1].trained);
        let row = |count| tokenizer.chat_row(&conversation.training_last_of(count));
        if self.options.split_answers {
            return [whole].into_iter().chain(earlier).map(row).collect();
        }
        let (row, changes) = row(whole)?;
        let answers_untrained = !conversation.only_last && earlier.next().is_some();
        Ok(vec![(row, Changes { answers_untrained, ..changes })])
    }

    fn passage(self, Passage { before, text, is_last }: Passage) -> Result<Tokenised, Fault> {
        match self.tokenizer {
            _ if before.is_none() && is_last && text.trim().is_empty() => Ok(Tokenised::Nothing),
            None => Ok(Tokenised::NeedsTokenizer),
            Some(tokenizer) => self.within_vocabulary(Tokenised::Text(tokenizer.text_tokens(before, &text, is_last)?)),
        }
    }

    fn within_vocabulary(self, tokenised: Tokenised) -> Result<Tokenised, Fault> {
        let highest = match &tokenised {
            Tokenised::Rows(rows) => {
                let labels = rows.iter().flat_map(|(row, _)| &row.labels).filter_map(|&label| label.try_into().ok());
                rows.iter().flat_map(|(row, _)| &row.input_ids).copied().chain(labels).max()
            }
            Tokenised::Text(TextTokens { ids, bos, eos, .. }) => ids.iter().chain(bos).chain([eos]).copied().max(),
            Tokenised::Nothing | Tokenised::NeedsTokenizer => None,
        };
        let vocabulary = self.options.vocabulary.min(i32::MAX.cast_unsigned());
        match highest.filter(|&id| id >= vocabulary) {
            None => Ok(tokenised),
            Some(id) => Err(Fault::new(
                format!("token id {id} is past the model's vocabulary of {vocabulary}"),
                "Use the tokenizer that belongs to this model",
            )),
        }
    }
}
