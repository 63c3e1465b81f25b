//! The frames of one or more LeRobot sets: their numbers in memory, and where their pictures are.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use willfit_data::ColumnPart;
use willfit_formats::Folder;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::cameras;
use crate::data_file::{self, ACTION, DataFile, STATE};
use crate::error::{Result, invalid};
use crate::layout::Layout;
use crate::mp4::{self, Timing};
use crate::picture::Filter;
use crate::video::Video;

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
    pub filter: Filter,
    /// For a plan, which needs no picture: videos are neither downloaded nor opened.
    pub numbers_only: bool,
}

#[derive(Default)]
pub struct Recordings {
    pub(crate) selection: Selection,
    /// The key in each camera slot, as the first set decides.
    pub(crate) slots: Vec<Option<String>>,
    pub sets: Vec<Set>,
    pub(crate) episodes: Vec<Episode>,
    /// `[frames, state_width]` and `[frames, action_width]`.
    states: Vec<f32>,
    actions: Vec<f32>,
    pub state_width: usize,
    pub action_width: usize,
    /// Each frame's row in its file, its time in its episode, and its prompt's index.
    pub(crate) rows: Vec<usize>,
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
    /// Those that have none because they see depth.
    pub depth_cameras: Vec<String>,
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
    Embedded { parts: Arc<[ColumnPart]>, size: [usize; 2] },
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
        let (mut episodes, mut timings) = (layout.episodes(&video_keys).await?, HashMap::new());
        data_file::find_files(&layout, &mut episodes).await?;
        for episode in episodes {
            let file = match open.take().filter(|file| file.name == episode.data_file) {
                Some(file) => open.insert(file),
                None => open.insert(DataFile::read(&layout, &episode.data_file, &keys, &self.selection).await?),
            };
            let rows = file.rows_of(&episode)?;
            let seconds: Vec<_> = rows.iter().map(|&row| file.seconds[row]).collect();
            if !video_keys.is_empty() {
                layout.check_rate(&seconds, &file.path)?;
            }
            let (mut cameras, mut videos) = (Vec::new(), episode.videos.iter());
            for key in &keys {
                let size = layout.picture_size(key)?;
                cameras.push(match file.images.get(key) {
                    Some(parts) => {
                        let size_bytes = parts.iter().map(ColumnPart::reading_bytes).fold(0, u64::wrapping_add);
                        self.pictures_hash.update(&size_bytes.to_le_bytes());
                        Source::Embedded { parts: parts.clone(), size }
                    }
                    None => {
                        let (name, start_seconds) = videos.next().expect("a camera with no column is a video");
                        let video = Video { path: name.clone(), size, fps: layout.info.fps };
                        let last_seconds = seconds.last().map_or(0.0, |seconds| start_seconds + seconds);
                        let video = self.video(&layout, video, last_seconds, &mut timings).await?;
                        Source::Video { video, start_seconds: *start_seconds }
                    }
                });
            }
            let frames = self.append(file, &rows, &prompts)?;
            if !frames.is_empty() {
                self.episodes.push(Episode { number: episode.number, file: file.path.clone(), frames, cameras });
            }
        }
        if self.episodes.len() == first {
            return Err(invalid(folder.name(), "the data set has no frames", "Record an episode, or give another set"));
        }
        let Selection { state_column, action_column, .. } = &self.selection;
        let unused = layout.cameras().into_iter().map(str::to_owned).filter(|key| !keys.contains(key));
        let (depth_cameras, unused_cameras) = unused.partition(|key| layout.is_depth(key));
        self.sets.push(Set {
            name: folder.name().to_owned(),
            frame_rate: layout.info.fps,
            unused_cameras,
            depth_cameras,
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
        let (mut keys, is_first) = (layout.cameras(), self.slots.is_empty());
        let named = if self.selection.cameras.is_empty() { &self.camera_names() } else { &self.selection.cameras };
        // A name can mislead, so the user may overrule it.
        keys.retain(|key| if named.is_empty() { !layout.is_depth(key) } else { !layout.is_marked_as_depth(key) });
        let slots = cameras::assign(&layout.info_place(), &keys, named, self.selection.slots)?;
        let used: Vec<_> = slots.iter().flatten().cloned().collect();
        if is_first {
            self.slots = slots;
        }
        Ok(used)
    }

    /// Finds a video on disk, and holds its timing against this episode's last second.
    async fn video(
        &mut self,
        layout: &Layout<'_>,
        mut video: Video,
        last_seconds: f64,
        timings: &mut HashMap<String, Option<Timing>>,
    ) -> Result<Video> {
        if self.selection.numbers_only {
            return Ok(video);
        }
        let opened = layout.open(&video.path).await?;
        self.pictures_hash.update(&opened.size_bytes().to_le_bytes());
        video.path = opened.name();
        if !timings.contains_key(&video.path) {
            timings.insert(video.path.clone(), mp4::timing(&*opened).await);
        }
        timings[&video.path].map_or(Ok(()), |timing| video.check(timing, last_seconds))?;
        Ok(video)
    }

    fn append(&mut self, file: &DataFile, rows: &[usize], prompts: &HashMap<u64, u32>) -> Result<Range<usize>> {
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
            let cells = rows.iter().flat_map(|row| &column.values[row * column.width..][..column.width]);
            values.extend(cells.map(|&value| value as f32));
            if let Some(at) = values[first * *width..].iter().position(|value| !value.is_finite()) {
                let place = format!("{} (row {})", file.path, rows[at / *width] + 1);
                let cause = format!("value {} of the {what} is not a finite number", at % *width);
                return Err(invalid(place, cause, "Repair the row, or remove its episode"));
            }
        }
        for &row in rows {
            let task = file.tasks.get(row).map_or(Ok(0), |index| {
                let (place, cause) = (|| format!("{} (row {})", file.path, row + 1), "is not among the set's tasks");
                let unknown = || invalid(place(), format!("task {index} {cause}"), "Add it, or give --default-prompt");
                prompts.get(index).copied().ok_or_else(unknown)
            });
            self.tasks.push(task?);
        }
        self.seconds.extend(rows.iter().map(|&row| file.seconds[row]));
        self.rows.extend(rows);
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
        self.rows.shrink_to_fit();
        let frame_bytes = 4 * (self.state_width + self.action_width + 3) + size_of::<usize>();
        let prompt_bytes: usize = self.prompts.iter().map(|prompt| prompt.len() + size_of::<String>()).sum();
        (self.seconds.len() * frame_bytes + self.episodes.len() * self.slots.len() * CAMERA_BYTES + prompt_bytes) as u64
    }
}
