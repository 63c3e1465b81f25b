//! LeRobot sets, read as the settings say.

use std::collections::HashSet;
use std::ops::Range;

use willfit_job::event::Events;
use willfit_job::{Error, Resize, Result, Settings, Task};
use willfit_models::{Layout, Policy, PolicyKind, PolicyRow};
use willfit_ops::Random;
use willfit_robot::{Filter, Joints, Recipe, Recordings, Samples, Scaling, Selection, Survey};
use willfit_weights::native::Disk;
use willfit_weights::source;

use super::earlier::Earlier;
use super::reading::Reading;
use super::row::{add_noise, row_bytes};
use super::sources;
use crate::robot::warnings;
use crate::row_set::RowSet;

/// This many frames keep the user waiting.
const SLOW_FRAMES: usize = 50_000;

pub struct Recorded {
    pub samples: Samples,
    /// The data, and the held-out data.
    parts: [Part; 2],
    batch: usize,
    augments: bool,
    row_bytes: u64,
}

struct Part {
    episodes: usize,
    frames: Vec<usize>,
    survey: Survey,
}

impl Recorded {
    /// Also fills in the policy's shape, and the settings that the data decides.
    pub(super) async fn read(reading: &mut Reading, task: Task, earlier: Option<&Earlier>) -> Result<Self> {
        let slots = policy(reading).cameras as usize;
        let served = if policy(reading).layout == Layout::LeRobot { Resize::Bilinear } else { Resize::Antialiased };
        reading.settings.resize.get_or_insert(served);
        let (recordings, episodes) = read_sets(reading, slots, task).await?;
        reading.settings.cameras = recordings.camera_names();
        reading.settings.shape_policy(&mut reading.source.model)?;
        let policy = policy(reading).clone();
        reading.settings.horizon = Some(policy.horizon);
        check_widths(&recordings, &policy)?;
        check_cameras(&reading.settings.cameras, &policy)?;
        let text = sources::text(reading, &policy, task).await?;
        let (settings, events) = (&reading.settings, &reading.events);
        let frames = episodes.each_ref().map(|episodes| episodes.iter().cloned().flatten().collect::<Vec<_>>());
        if frames[0].len() > SLOW_FRAMES {
            events.note(format!("Measuring and tokenising {} frames.", frames[0].len()));
        }
        let joints = Joints::new(&recordings, &settings.delta_mask, settings.aloha)?;
        let scaling = if policy.kind == PolicyKind::Pi0 { Scaling::Deviation } else { Scaling::Quantiles };
        let [horizon, state_dim, action_dim, image_size] =
            [policy.horizon, policy.state_dim, policy.action_dim, policy.tower.image_size].map(|size| size as usize);
        let statistics = match sources::statistics_file(reading, earlier, &recordings).await? {
            Some((place, bytes)) => {
                let statistics = willfit_robot::Statistics::parse(&place, &bytes, &recordings, scaling)?;
                warnings::of_statistics(&place, &statistics, &recordings, events);
                statistics
            }
            None => willfit_robot::Statistics::of(&recordings, &frames[0], &joints, horizon),
        };
        let recipe = Recipe { text, joints, statistics, scaling, horizon, state_dim, action_dim, image_size };
        let samples = Samples::new(recordings, recipe);
        let part = |frames: Vec<usize>, episodes: &[Range<usize>]| -> Result<Part> {
            let survey = samples.survey(&frames)?;
            let mut silent = frames.iter().filter(|&&frame| samples.recordings.prompt(frame).trim().is_empty());
            if let Some(&frame) = silent.next() {
                let (count, place) = (1 + silent.count(), samples.recordings.place(frame));
                events.warn(format!(
                    "{count} rows have an empty task, first in {place}. --default-prompt gives all rows one."
                ));
            }
            warnings::of_values(&samples.recordings, &survey, events);
            Ok(Part { episodes: episodes.len(), frames, survey })
        };
        let [data, held_out] = frames;
        let parts = match task == Task::Evaluate && settings.eval_split.is_some() {
            true => [part(held_out, &episodes[1])?, part(Vec::new(), &[])?],
            false => [part(data, &episodes[0])?, part(held_out, &episodes[1])?],
        };
        let tokens = token_limit(&samples.recordings, &parts, settings, &policy, events)?;
        // A missing ffmpeg, or a file cut short, should not wait until the weights are loaded.
        if task != Task::Plan {
            let ends = parts.iter().flat_map(|part| [part.frames.first(), part.frames.last()]).flatten();
            samples.recordings.pictures(&ends.copied().collect::<Vec<_>>(), image_size)?;
        }
        let (batch, augments) = (settings.batch() as usize, !settings.no_augment);
        let recorded = Self { samples, parts, batch, augments, row_bytes: row_bytes(&policy, tokens) };
        reading.settings.max_length = Some(tokens);
        Ok(recorded)
    }

    fn part(&self, set: RowSet) -> &Part {
        &self.parts[usize::from(set == RowSet::HeldOut)]
    }

    pub fn frame(&self, set: RowSet, index: usize) -> usize {
        self.part(set).frames[index]
    }

    pub fn episode_count(&self, set: RowSet) -> usize {
        self.part(set).episodes
    }

    pub fn rows(&self, set: RowSet, indices: &[usize], draw: Random, augment: bool) -> Result<Vec<PolicyRow>> {
        let frames: Vec<_> = indices.iter().map(|&index| self.frame(set, index)).collect();
        let draws = indices.iter().map(|&index| draw.fork(index as u64));
        let augmentations: Vec<_> = draws.clone().map(|draw| (augment && self.augments).then_some(draw)).collect();
        let mut rows = self.samples.rows(&frames, &augmentations)?;
        rows.iter_mut().zip(draws).for_each(|(row, draw)| add_noise(row, draw));
        Ok(rows)
    }

    pub fn prefetch(&self, set: RowSet, indices: &[usize]) {
        self.samples.prefetch(indices.iter().take(self.batch).map(|&index| self.frame(set, index)).collect());
    }

    pub fn row_count(&self, set: RowSet) -> usize {
        self.part(set).frames.len()
    }

    pub fn tokens(&self, set: RowSet) -> (Vec<u32>, u64) {
        let survey = &self.part(set).survey;
        (survey.tokens.clone(), survey.trained_tokens)
    }

    pub fn fingerprint(&self, set: RowSet) -> u64 {
        self.part(set).survey.fingerprint
    }

    pub fn source_hashes(&self) -> Option<(u64, Vec<u64>)> {
        let recordings = &self.samples.recordings;
        Some((recordings.pictures_hash(), recordings.sets.iter().map(|set| set.hash).collect()))
    }

    pub fn joints(&self) -> Option<source::Joints> {
        let recordings = &self.samples.recordings;
        Some(source::Joints { state: recordings.state_width, action: recordings.action_width })
    }

    pub fn in_robot_units(&self, row: &PolicyRow, actions: &[f32]) -> Vec<Vec<f32>> {
        self.samples.in_robot_units(&row.state, actions)
    }

    pub fn mean_action(&self) -> Vec<f32> {
        self.samples.mean_action(&self.part(RowSet::Data).frames)
    }

    pub fn decode_actions(&self, postfix_ids: &[u32]) -> Option<Vec<f32>> {
        self.samples.decode_actions(postfix_ids)
    }

    pub fn prompt(&self, set: RowSet, index: usize) -> Option<&str> {
        Some(self.samples.recordings.prompt(self.frame(set, index)))
    }

    pub fn statistics_json(&self) -> Option<String> {
        Some(self.samples.recipe.statistics.to_json())
    }

    pub fn host_bytes(&self, batch: u64) -> u64 {
        let frames: usize = self.parts.iter().map(|part| part.frames.capacity()).sum();
        let list_bytes = (frames * (size_of::<usize>() + size_of::<u32>())) as u64;
        self.samples.host_bytes(batch) + batch * self.row_bytes + list_bytes
    }
}

fn policy(reading: &Reading) -> &Policy {
    reading.source.model.policy.as_ref().expect("only a policy reads robot data")
}

/// With the frames of each training episode, and of each held-out one.
async fn read_sets(reading: &Reading, slots: usize, task: Task) -> Result<(Recordings, [Vec<Range<usize>>; 2])> {
    let Reading { settings, storage, events, .. } = reading;
    let mut recordings = Recordings::new(Selection {
        slots,
        cameras: settings.cameras.clone(),
        state_column: settings.state_column.clone(),
        action_column: settings.action_column.clone(),
        prompt: settings.default_prompt.clone(),
        filter: if settings.resize == Some(Resize::Bilinear) { Filter::Bilinear } else { Filter::Antialiased },
        numbers_only: task == Task::Plan,
    });
    let mut episodes = [Vec::new(), Vec::new()];
    let held_out = if task.trains() { &settings.eval_data[..] } else { &[] };
    for (names, episodes) in [&settings.data[..], held_out].into_iter().zip(&mut episodes) {
        for name in names {
            episodes.extend(recordings.add(&*storage.robot_set(name)?).await?);
        }
    }
    warnings::of_sets(&recordings, events);
    let is_trained_on =
        |name: &&String| settings.data.iter().any(|data| Disk::real_name(data) == Disk::real_name(name));
    if let Some(name) = held_out.iter().find(is_trained_on) {
        events.warn(format!("{name} is both --data and --eval-data, so its loss is not a held-out loss."));
    }
    if settings.cameras.is_empty() {
        warnings::of_cameras(&recordings, events);
    }
    if let Some(share) = settings.eval_split {
        if let Some(name) = repeated(settings.data.iter().map(|name| Disk::real_name(name))) {
            let cause = format!("--data names {name} twice, so the episodes held out would be trained on too");
            return Err(Error::bad_input("--eval-split", cause, "Name it once, or hold out a set with --eval-data"));
        }
        let total = episodes[0].len();
        episodes[1] = hold_out(&mut episodes[0], share, settings.seed.unwrap_or_default())?;
        let held = episodes[1].len();
        events.note(match task {
            Task::Evaluate => format!("Evaluating the {held} of {total} episodes that --eval-split holds out."),
            _ => format!("Holding out {held} of {total} episodes for validation."),
        });
    }
    Ok((recordings, episodes))
}

/// Whole episodes, since a frame is nearly the same as its neighbours.
fn hold_out(episodes: &mut Vec<Range<usize>>, share: f64, seed: u64) -> Result<Vec<Range<usize>>> {
    if episodes.len() < 2 {
        return Err(Error::bad_input("--eval-split", "the data has only one episode", "Give more data"));
    }
    let count = ((episodes.len() as f64 * share).round() as usize).clamp(1, episodes.len() - 1);
    let lots = Random::new(seed).named("held out");
    episodes.sort_by_key(|frames| lots.bits(frames.start as u64));
    let mut held_out = episodes.split_off(episodes.len() - count);
    [&mut *episodes, &mut held_out].into_iter().for_each(|episodes| episodes.sort_by_key(|frames| frames.start));
    Ok(held_out)
}

/// LeRobot knows a policy's pictures by their keys, so its server would show the camera once.
fn check_cameras(keys: &[String], policy: &Policy) -> Result<()> {
    let twice = repeated(keys.iter().filter(|key| *key != "none").cloned());
    let Some(key) = twice.filter(|_| policy.layout == Layout::LeRobot) else { return Ok(()) };
    let cause = format!("it names {key} twice, and LeRobot can serve a camera in only one slot");
    Err(Error::bad_input("--cameras", cause, "Give `none` for the other"))
}

fn repeated(mut names: impl Iterator<Item = String>) -> Option<String> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(name.clone()))
}

fn check_widths(recordings: &Recordings, policy: &Policy) -> Result<()> {
    // The others take the state as text, of any length.
    let state_dim = if policy.kind == PolicyKind::Pi0 { policy.state_dim } else { u32::MAX };
    let widths = [("action", recordings.action_width, policy.action_dim), ("state", recordings.state_width, state_dim)];
    let Some((what, width, most)) = widths.into_iter().find(|&(_, width, most)| width > most as usize) else {
        return Ok(());
    };
    let cause = format!("its {what} has {width} values, and the policy takes {most}");
    Err(Error::bad_input("--data", cause, format!("Raise --action-dim, or give a narrower --{what}-column")))
}

/// The longest row's text, unless the user allows more. Nothing is ever cut.
fn token_limit(
    recordings: &Recordings,
    parts: &[Part],
    settings: &Settings,
    policy: &Policy,
    events: &Events,
) -> Result<u32> {
    let rows = parts.iter().flat_map(|part| part.survey.tokens.iter().zip(&part.frames));
    let (&needed, &frame) = rows.max().expect("a data set has frames");
    if let Some(limit) = settings.max_length.filter(|&limit| limit < needed) {
        let cause = format!("{} has {needed} tokens, and a policy's row cannot be cut", recordings.place(frame));
        let next_step = format!("Give --max-length {needed}, or leave it out");
        return Err(Error::bad_input(format!("--max-length {limit}"), cause, next_step));
    }
    if needed > policy.text_tokens {
        events.warn(format!(
            "The longest row has {needed} tokens, and the policy's config allows {}. None is cut here; when you serve \
             it, set openpi's max_token_len or LeRobot's tokenizer_max_length to at least {needed}.",
            policy.text_tokens
        ));
    }
    Ok(settings.max_length.unwrap_or(needed))
}
