//! The frames of one or more LeRobot sets: their numbers in memory, and where their pictures are.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use willfit_data::{ColumnPart, Numbers, ParquetTable};
use willfit_formats::Folder;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::cameras;
use crate::error::{Result, invalid, listed};
use crate::layout::{self, Layout, RESTORE, counts, scalars};
use crate::video::Video;

/// The usual names of the two columns.
const STATE: [&str; 2] = ["observation.state", "state"];
const ACTION: [&str; 2] = ["action", "actions"];

/// What to take from a set.
#[derive(Clone, Default)]
pub struct Selection {
    /// The model's camera slots.
    pub slots: usize,
    pub cameras: Vec<String>,
    /// A name, or several with commas between them, whose values are joined.
    pub state_column: Option<String>,
    pub action_column: Option<String>,
    /// Instead of each frame's task.
    pub prompt: Option<String>,
    /// For a plan, which needs no picture: videos are neither downloaded nor opened.
    pub numbers_only: bool,
}

#[derive(Default)]
pub struct Recordings {
    selection: Selection,
    /// The key in each camera slot, as the first set decides.
    pub(crate) slots: Vec<Option<String>>,
    pub sets: Vec<Set>,
    pub(crate) episodes: Vec<Episode>,
    /// `[frames, state_width]` and `[frames, action_width]`.
    states: Vec<f32>,
    actions: Vec<f32>,
    pub state_width: usize,
    pub action_width: usize,
    /// Each frame's time in its episode, and its prompt's index.
    pub(crate) seconds: Vec<f64>,
    tasks: Vec<u32>,
    prompts: Vec<String>,
    /// Of the sizes of the pictures' files, since reading them all would take as long as an epoch.
    pictures_hash: Xxh3,
}

/// What one set says of itself.
pub struct Set {
    pub name: String,
    /// Frames a second.
    pub frame_rate: f64,
    /// Those that have no slot.
    pub unused_cameras: Vec<String>,
    /// Of the state and of the action. Empty where the set gives none.
    pub joint_names: [Vec<String>; 2],
    /// Of its actions as they were recorded, so that it is known again in any place and with any settings.
    pub hash: u64,
}

pub(crate) struct Episode {
    number: u64,
    file: Arc<str>,
    pub frames: Range<usize>,
    /// One for each slot that is filled.
    pub cameras: Vec<Source>,
}

pub(crate) enum Source {
    Video { video: Video, start_seconds: f64 },
    Embedded { parts: Arc<[ColumnPart]>, first_row: usize, size: [usize; 2] },
}

/// The columns of one data file.
struct DataFile {
    name: String,
    path: Arc<str>,
    /// Each episode's rows, if the file may hold several.
    rows: Option<HashMap<u64, Range<usize>>>,
    states: Numbers,
    actions: Numbers,
    seconds: Vec<f64>,
    tasks: Vec<u64>,
    images: HashMap<String, Arc<[ColumnPart]>>,
}

impl Recordings {
    pub fn new(selection: Selection) -> Self {
        Self { prompts: selection.prompt.iter().cloned().collect(), selection, ..Self::default() }
    }

    /// Reads a set, whose files' names must be their paths, and gives the frames of each of its episodes.
    pub async fn add(&mut self, folder: &dyn Folder) -> Result<Vec<Range<usize>>> {
        let layout = Layout::read(folder).await?;
        let keys = self.find_cameras(&layout)?;
        let video_keys: Vec<_> = keys.iter().map(String::as_str).filter(|key| layout.is_video(key)).collect();
        let mut prompts = HashMap::new();
        if self.selection.prompt.is_none() {
            for (index, task) in layout.tasks().await? {
                prompts.insert(index, self.prompts.len() as u32);
                self.prompts.push(task);
            }
        }
        let (first, first_action, mut open) = (self.episodes.len(), self.actions.len(), None::<DataFile>);
        for episode in layout.episodes(&video_keys).await? {
            let file = match open.take().filter(|file| file.name == episode.data_file) {
                Some(file) => open.insert(file),
                None => open.insert(self.read_file(&layout, &episode.data_file, &keys).await?),
            };
            let rows = file.rows_of(&episode)?;
            if !video_keys.is_empty() {
                layout.check_rate(&file.seconds[rows.clone()], &file.path)?;
            }
            let (mut cameras, mut videos) = (Vec::new(), episode.videos.iter());
            for key in &keys {
                let size = layout.picture_size(key)?;
                cameras.push(match file.images.get(key) {
                    Some(parts) => {
                        let size_bytes = parts.iter().map(ColumnPart::reading_bytes).fold(0, u64::wrapping_add);
                        self.pictures_hash.update(&size_bytes.to_le_bytes());
                        Source::Embedded { parts: parts.clone(), first_row: rows.start, size }
                    }
                    None => {
                        let (name, start_seconds) = videos.next().expect("a camera with no column is a video");
                        let mut video = Video { path: name.clone(), size, fps: layout.info.fps };
                        if !self.selection.numbers_only {
                            let opened = layout.open(name).await?;
                            self.pictures_hash.update(&opened.size_bytes().to_le_bytes());
                            video.path = opened.name();
                        }
                        Source::Video { video, start_seconds: *start_seconds }
                    }
                });
            }
            let frames = self.append(file, rows, &prompts)?;
            if !frames.is_empty() {
                self.episodes.push(Episode { number: episode.number, file: file.path.clone(), frames, cameras });
            }
        }
        if self.episodes.len() == first {
            return Err(invalid(folder.name(), "the data set has no frames", "Record an episode, or give another set"));
        }
        let Selection { state_column, action_column, .. } = &self.selection;
        let unused = layout.cameras().into_iter().map(str::to_owned).filter(|key| !keys.contains(key));
        self.sets.push(Set {
            name: folder.name().to_owned(),
            frame_rate: layout.info.fps,
            unused_cameras: unused.collect(),
            joint_names: [(state_column, STATE), (action_column, ACTION)].map(|(named, usual)| {
                let columns = named.as_deref().map_or(usual.to_vec(), |names| names.split(',').collect());
                columns.into_iter().flat_map(|column| layout.joint_names(column.trim())).collect()
            }),
            hash: xxh3_64(bytemuck::cast_slice(&self.actions[first_action..])),
        });
        Ok(self.episodes[first..].iter().map(|episode| episode.frames.clone()).collect())
    }

    /// The keys of the slots that are filled.
    fn find_cameras(&mut self, layout: &Layout) -> Result<Vec<String>> {
        let (keys, is_first) = (layout.cameras(), self.slots.is_empty());
        let named = if self.selection.cameras.is_empty() { &self.camera_names() } else { &self.selection.cameras };
        let slots = cameras::assign(&layout.info_place(), &keys, named, self.selection.slots)?;
        let used: Vec<_> = slots.iter().flatten().cloned().collect();
        if is_first {
            self.slots = slots;
        }
        Ok(used)
    }

    async fn read_file(&self, layout: &Layout<'_>, name: &str, cameras: &[String]) -> Result<DataFile> {
        let (table, selection) = (layout.table(name).await?, &self.selection);
        let states = joined(&table, "--state-column", &selection.state_column, STATE)?;
        let actions = joined(&table, "--action-column", &selection.action_column, ACTION)?;
        let seconds = scalars(&table, "timestamp")?;
        let tasks = if selection.prompt.is_none() { counts(&table, "task_index")? } else { Vec::new() };
        let mut images = HashMap::new();
        for key in cameras.iter().filter(|key| !layout.is_video(key)) {
            let missing = || invalid(table.path(), format!("it has no images in {}", listed([&**key])), RESTORE);
            images.insert(key.clone(), table.parts(&[key, "bytes"])?.ok_or_else(missing)?.into());
        }
        let mut rows = None;
        if layout.shares_files() {
            let (rows, mut start) = (rows.insert(HashMap::new()), 0);
            for run in counts(&table, "episode_index")?.chunk_by(u64::eq) {
                rows.insert(run[0], start..start + run.len());
                start += run.len();
            }
        }
        Ok(DataFile { name: name.into(), path: table.path().into(), rows, states, actions, seconds, tasks, images })
    }

    fn append(&mut self, file: &DataFile, rows: Range<usize>, prompts: &HashMap<u64, u32>) -> Result<Range<usize>> {
        let first = self.seconds.len();
        let columns = [
            ("state", &file.states, &mut self.states, &mut self.state_width),
            ("action", &file.actions, &mut self.actions, &mut self.action_width),
        ];
        for (what, column, values, width) in columns.into_iter().filter(|_| !rows.is_empty()) {
            if first > 0 && column.width != *width {
                let cause = format!("its {what} has {} values, and earlier episodes have {width}", column.width);
                return Err(invalid(&file.path, cause, "Train on the episodes of one robot"));
            }
            *width = column.width;
            values.extend(column.values[rows.start * *width..rows.end * *width].iter().map(|&value| value as f32));
            if let Some(at) = values[first * *width..].iter().position(|value| !value.is_finite()) {
                let place = format!("{} (row {})", file.path, rows.start + at / *width + 1);
                let cause = format!("value {} of the {what} is not a finite number", at % *width);
                return Err(invalid(place, cause, "Repair the row, or remove its episode"));
            }
        }
        for row in rows.clone() {
            let task = file.tasks.get(row).map_or(Ok(0), |index| {
                let (place, cause) = (|| format!("{} (row {})", file.path, row + 1), "is not among the set's tasks");
                let unknown = || invalid(place(), format!("task {index} {cause}"), "Add it, or give --default-prompt");
                prompts.get(index).copied().ok_or_else(unknown)
            });
            self.tasks.push(task?);
        }
        self.seconds.extend(&file.seconds[rows]);
        Ok(first..self.seconds.len())
    }

    /// A key or `none` for each slot.
    pub fn camera_names(&self) -> Vec<String> {
        cameras::names(&self.slots)
    }

    pub fn state(&self, frame: usize) -> &[f32] {
        &self.states[frame * self.state_width..][..self.state_width]
    }

    /// The actions from `frame` on. Past its episode's end the last one repeats.
    pub fn chunk(&self, frame: usize, horizon: usize) -> impl Iterator<Item = &[f32]> {
        let last = self.episode(frame).frames.end - 1;
        (frame..frame + horizon).map(move |at| &self.actions[at.min(last) * self.action_width..][..self.action_width])
    }

    pub fn prompt(&self, frame: usize) -> &str {
        &self.prompts[self.tasks[frame] as usize]
    }

    /// For messages.
    pub fn place(&self, frame: usize) -> String {
        let episode = self.episode(frame);
        format!("{} (episode {}, frame {})", episode.file, episode.number, frame - episode.frames.start)
    }

    pub(crate) fn episode(&self, frame: usize) -> &Episode {
        &self.episodes[self.episodes.partition_point(|episode| episode.frames.end <= frame)]
    }

    pub fn pictures_hash(&self) -> u64 {
        self.pictures_hash.digest()
    }

    /// Frees the room that growing left, and gives what stays.
    pub(crate) fn settle(&mut self) -> u64 {
        const CAMERA_BYTES: usize = 2048; // an episode's path, or its part of a Parquet footer
        self.states.shrink_to_fit();
        self.actions.shrink_to_fit();
        self.seconds.shrink_to_fit();
        self.tasks.shrink_to_fit();
        let frame_bytes = 4 * (self.state_width + self.action_width + 3);
        let prompt_bytes: usize = self.prompts.iter().map(|prompt| prompt.len() + size_of::<String>()).sum();
        (self.seconds.len() * frame_bytes + self.episodes.len() * self.slots.len() * CAMERA_BYTES + prompt_bytes) as u64
    }
}

impl DataFile {
    fn rows_of(&self, episode: &layout::Episode) -> Result<Range<usize>> {
        let layout::Episode { number, length, .. } = episode;
        let rows = self.rows.as_ref().map_or(0..self.seconds.len(), |rows| rows.get(number).cloned().unwrap_or(0..0));
        if rows.len() != *length {
            let cause = format!("it has {} frames of episode {number}, whose listed length is {length}", rows.len());
            return Err(invalid(&self.path, cause, format!("{RESTORE}, or correct the list of episodes")));
        }
        Ok(rows)
    }
}

/// The columns that `flag` names, side by side, or else the first of the usual ones.
fn joined(table: &ParquetTable, flag: &str, named: &Option<String>, usual: [&str; 2]) -> Result<Numbers> {
    let known = table.column_names();
    let usual = usual.into_iter().find(|name| known.contains(name)).unwrap_or(usual[0]);
    let column = |name: &str| {
        let next_step = || format!("Give {flag} one of {}", listed(known.iter().copied()));
        let missing = || invalid(table.path(), format!("it has no column {}", listed([name])), next_step());
        table.numbers(name.trim())?.ok_or_else(missing)
    };
    let columns = named.as_deref().unwrap_or(usual).split(',').map(column).collect::<Result<Vec<_>>>()?;
    let cells =
        |row: usize| columns.iter().flat_map(move |column| &column.values[row * column.width..][..column.width]);
    let values = (0..columns[0].values.len() / columns[0].width).flat_map(cells).copied().collect();
    Ok(Numbers { values, width: columns.iter().map(|column| column.width).sum() })
}
