//! A LeRobot set's `meta` folder: its features, its tasks, and which files hold each episode.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use willfit_data::ParquetTable;
use willfit_formats::{File, Folder, parse_json, read_whole};

use crate::error::{Result, invalid, listed};

const META_BYTES: u64 = 256 << 20;
pub(crate) const RESTORE: &str = "Copy or download the whole data set again";

pub(crate) struct Layout<'a> {
    pub folder: &'a dyn Folder,
    pub info: Info,
}

#[derive(Deserialize)]
pub(crate) struct Info {
    codebase_version: String,
    pub fps: f64,
    total_episodes: usize,
    chunks_size: Option<u64>,
    data_path: String,
    video_path: Option<String>,
    pub features: Map<String, Value>,
}

pub(crate) struct Episode {
    pub number: u64,
    pub length: usize,
    pub data_file: String,
    /// For each key asked for, the file and the second in it at which the episode starts.
    pub videos: Vec<(String, f64)>,
}

impl<'a> Layout<'a> {
    pub async fn read(folder: &'a dyn Folder) -> Result<Self> {
        let Some(bytes) = read_whole(folder, "meta/info.json", META_BYTES).await? else {
            let (cause, next_step) = if folder.open("meta_data/info.json").await?.is_some() {
                ("it is a LeRobot set of version 1", "Convert it with lerobot 0.1's convert_dataset_v1_to_v2.py")
            } else {
                ("there is no meta/info.json", "A policy needs a LeRobot data set: give the folder that holds `meta`")
            };
            return Err(invalid(folder.name(), cause, next_step));
        };
        let place = format!("{}/meta/info.json", folder.name());
        let info: Info = parse_json(&place, &bytes)?;
        if !["v2.0", "v2.1", "v3.0"].contains(&&*info.codebase_version) {
            let cause = format!("its codebase_version is {}", listed([&*info.codebase_version]));
            return Err(invalid(place, cause, "Convert the set to v2.0, v2.1 or v3.0"));
        }
        if info.fps <= 0.0 || info.chunks_size == Some(0) {
            return Err(invalid(place, "`fps` and `chunks_size` must be above zero", "Correct them"));
        }
        // A camera with a misspelt type would be passed over.
        let is_type = |word: &str| !word.is_empty() && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
        if let Some((key, _)) =
            info.features.iter().find(|(_, feature)| !feature["dtype"].as_str().is_some_and(is_type))
        {
            let cause = format!("the feature {} has no valid `dtype`", listed([&**key]));
            return Err(invalid(place, cause, "Give it one such as `video`, `image` or `float32`"));
        }
        Ok(Self { folder, info })
    }

    /// From v3.0 on, episodes share files.
    pub fn shares_files(&self) -> bool {
        self.info.codebase_version == "v3.0"
    }

    pub fn info_place(&self) -> String {
        format!("{}/meta/info.json", self.folder.name())
    }

    /// Writers give a list, or a table with one.
    pub fn joint_names(&self, column: &str) -> Vec<String> {
        let names = self.info.features.get(column).map_or(&Value::Null, |feature| &feature["names"]);
        Vec::deserialize(names.get("motors").unwrap_or(names)).unwrap_or_default()
    }

    /// A video's frame is sought within half a frame's time, so too low a rate would take an earlier one.
    pub fn check_rate(&self, seconds: &[f64], file: &str) -> Result<()> {
        let mut gaps: Vec<_> = seconds.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_by(f64::total_cmp);
        let is_wrong = |gap: &&f64| !(0.75..1.33).contains(&(**gap * self.info.fps));
        let Some(gap) = gaps.get(gaps.len() / 2).filter(is_wrong) else { return Ok(()) };
        let cause = format!("`fps` is {}, and the timestamps in {file} make it {:.1}", self.info.fps, 1.0 / gap);
        Err(invalid(self.info_place(), cause, "Correct whichever is wrong"))
    }

    pub async fn open(&self, file: &str) -> Result<Box<dyn File>> {
        let missing = || invalid(format!("{}/{file}", self.folder.name()), "the file is missing", RESTORE);
        let file = self.folder.open(file).await?.ok_or_else(missing)?;
        let mut start = [0; 23];
        if file.size_bytes() >= start.len() as u64 {
            file.read(0, &mut start).await?;
        }
        if start == *b"version https://git-lfs" {
            let next_step = "Install git-lfs and run `git lfs pull` in the data set's folder";
            return Err(invalid(file.name(), "it is a git-lfs pointer, not the file itself", next_step));
        }
        Ok(file)
    }

    pub async fn table(&self, file: &str) -> Result<ParquetTable> {
        Ok(ParquetTable::open(&*self.open(file).await?).await?)
    }

    /// Every Parquet file that lies as deep in the data's folder as `data_path` says, in order.
    pub async fn data_files(&self) -> Result<Vec<String>> {
        let mut levels = self.info.data_path.split('/');
        let mut paths = Vec::from_iter(levels.next().map(|top| format!("{top}/")));
        if paths[0].contains('{') || !self.info.data_path.contains('/') {
            return Err(invalid(
                self.info_place(),
                "`data_path` does not start with a folder's name",
                "Start it with data/",
            ));
        }
        for _ in levels {
            let mut below = Vec::new();
            for folder in paths.iter().filter_map(|path| path.strip_suffix('/')) {
                // Hidden files are such as the `._` ones that macOS leaves beside a copy.
                let names = self.folder.entries(folder).await?.into_iter().filter(|name| !name.starts_with('.'));
                below.extend(names.map(|name| format!("{folder}/{name}")));
            }
            paths = below;
        }
        paths.retain(|path| path.ends_with(".parquet"));
        Ok(paths)
    }

    /// By `task_index`.
    pub async fn tasks(&self) -> Result<HashMap<u64, String>> {
        #[derive(Deserialize)]
        struct Task {
            task_index: u64,
            task: String,
        }
        if !self.shares_files() {
            let tasks = self.lines::<Task>("meta/tasks.jsonl").await?;
            let place = format!("{}/meta/tasks.jsonl", self.folder.name());
            return by_index(&place, tasks.into_iter().map(|task| (task.task_index, task.task)));
        }
        let table = self.table("meta/tasks.parquet").await?;
        // The text is pandas's index, which older writers leave unnamed.
        let texts = table.texts("task")?.or(table.texts("__index_level_0__")?);
        let texts = texts.ok_or_else(|| invalid(table.path(), "it has no column `task`", "Give --default-prompt"))?;
        by_index(table.path(), counts(&table, "task_index")?.into_iter().zip(texts))
    }

    pub async fn episodes(&self, video_keys: &[&str]) -> Result<Vec<Episode>> {
        let (episodes, list) = match self.shares_files() {
            true => (self.joined_episodes(video_keys).await?, "meta/episodes"),
            false => (self.separate_episodes(video_keys).await?, "meta/episodes.jsonl"),
        };
        let (place, total) = (format!("{}/{list}", self.folder.name()), self.info.total_episodes);
        let mut numbers: Vec<_> = episodes.iter().map(|episode| episode.number).collect();
        numbers.sort_unstable();
        if let Some(pair) = numbers.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(invalid(place, format!("it lists episode {} twice", pair[0]), "Remove one of the two"));
        }
        if episodes.len() != total {
            let cause = format!("it lists {} episodes, and total_episodes in info.json is {total}", episodes.len());
            return Err(invalid(place, cause, format!("{RESTORE}, or correct the total")));
        }
        Ok(episodes)
    }

    async fn separate_episodes(&self, video_keys: &[&str]) -> Result<Vec<Episode>> {
        #[derive(Deserialize)]
        struct Line {
            episode_index: u64,
            length: usize,
        }
        let episode = |Line { episode_index: number, length }| {
            let values = [("episode_index", number), ("episode_chunk", number / self.info.chunks_size.unwrap_or(1000))];
            let video = |key: &&str| Ok((self.path(Some(key), &values)?, 0.0));
            let videos = video_keys.iter().map(video).collect::<Result<_>>()?;
            Ok(Episode { number, length, data_file: self.path(None, &values)?, videos })
        };
        self.lines("meta/episodes.jsonl").await?.into_iter().map(episode).collect()
    }

    async fn joined_episodes(&self, video_keys: &[&str]) -> Result<Vec<Episode>> {
        let (mut episodes, mut chunk, mut file) = (Vec::new(), 0, 0);
        while episodes.len() < self.info.total_episodes {
            let name = format!("meta/episodes/chunk-{chunk:03}/file-{file:03}.parquet");
            if (chunk, file) != (0, 0) && self.folder.open(&name).await?.is_none() {
                if file == 0 {
                    break;
                }
                (chunk, file) = (chunk + 1, 0);
                continue;
            }
            let table = self.table(&name).await?;
            let files = |prefix: &str, key: Option<&str>| -> Result<Vec<String>> {
                let [chunks, files] = ["chunk", "file"].map(|name| counts(&table, &format!("{prefix}/{name}_index")));
                let path = |(chunk, file)| self.path(key, &[("chunk_index", chunk), ("file_index", file)]);
                chunks?.into_iter().zip(files?).map(path).collect()
            };
            let (first, numbers, lengths) =
                (episodes.len(), counts(&table, "episode_index")?, counts(&table, "length")?);
            for ((number, length), data_file) in numbers.into_iter().zip(lengths).zip(files("data", None)?) {
                episodes.push(Episode { number, length: length as usize, data_file, videos: Vec::new() });
            }
            for key in video_keys {
                let starts = scalars(&table, &format!("videos/{key}/from_timestamp"))?;
                let videos = files(&format!("videos/{key}"), Some(key))?.into_iter().zip(starts);
                episodes[first..].iter_mut().zip(videos).for_each(|(episode, video)| episode.videos.push(video));
            }
            file += 1;
        }
        Ok(episodes)
    }

    async fn lines<T: DeserializeOwned>(&self, file: &str) -> Result<Vec<T>> {
        let place = format!("{}/{file}", self.folder.name());
        let bytes = read_whole(self.folder, file, META_BYTES).await?;
        let bytes = bytes.ok_or_else(|| invalid(&place, "the file is missing", RESTORE))?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let lines: serde_json::Result<_> = serde_json::Deserializer::from_slice(bytes).into_iter().collect();
        lines.map_err(|error| invalid(place, format!("it is not the JSON expected: {error}"), "Correct that line"))
    }

    /// Fills in the Python template of the data's path or, given a key, of a video's.
    fn path(&self, video_key: Option<&str>, values: &[(&str, u64)]) -> Result<String> {
        let (name, template) = match video_key {
            Some(_) => ("video_path", self.info.video_path.as_deref()),
            None => ("data_path", Some(&*self.info.data_path)),
        };
        let fill = || {
            let mut pieces = template?.split('{');
            let mut path = pieces.next()?.to_owned();
            for piece in pieces {
                let (field, rest) = piece.split_once('}')?;
                let (field, format) = field.split_once(':').unwrap_or((field, "0d"));
                let digits = usize::from(format.strip_suffix('d')?.parse::<u8>().unwrap_or(0));
                match values.iter().find(|(name, _)| *name == field) {
                    Some((_, value)) => path += &format!("{value:0digits$}"),
                    None => path += video_key.filter(|_| field == "video_key")?,
                }
                path += rest;
            }
            Some(path)
        };
        let cause = || format!("`{name}` is not a template that {} has", self.info.codebase_version);
        fill().ok_or_else(|| invalid(self.info_place(), cause(), "Correct it, or `codebase_version`"))
    }
}

fn by_index(place: &str, tasks: impl Iterator<Item = (u64, String)>) -> Result<HashMap<u64, String>> {
    let mut known = HashMap::new();
    for (index, task) in tasks {
        if *known.entry(index).or_insert_with(|| task.clone()) != task {
            return Err(invalid(place, format!("two tasks have the task_index {index}"), "Give each its own"));
        }
    }
    Ok(known)
}

/// A column with one number in a row.
pub(crate) fn scalars(table: &ParquetTable, name: &str) -> Result<Vec<f64>> {
    let column = table.numbers(name)?.filter(|column| column.width == 1);
    let missing = || invalid(table.path(), format!("it has no column {} of single numbers", listed([name])), RESTORE);
    let values = column.ok_or_else(missing)?.values;
    match values.iter().position(|value| !(value.is_finite() && *value >= 0.0)) {
        None => Ok(values),
        Some(row) => {
            let cause = format!("{} is {}", listed([name]), values[row]);
            Err(invalid(format!("{} (row {})", table.path(), row + 1), cause, "Repair the row"))
        }
    }
}

pub(crate) fn counts(table: &ParquetTable, name: &str) -> Result<Vec<u64>> {
    Ok(scalars(table, name)?.into_iter().map(|value| value as u64).collect())
}
