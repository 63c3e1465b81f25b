//! A set's data files: which holds each episode, and that episode's rows in the order of time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use willfit_data::{ColumnPart, Numbers, ParquetTable};

use crate::error::{Result, invalid, listed};
use crate::layout::{Episode, Layout, RESTORE, counts, scalars};
use crate::recordings::Selection;

/// The usual names of the two columns.
pub(crate) const STATE: [&str; 2] = ["observation.state", "state"];
pub(crate) const ACTION: [&str; 2] = ["action", "actions"];

/// Sets each episode's data file to the one that has its rows, and refuses rows that belong to none.
///
/// LeRobot reads every data file and never the `data/file_index` of v3.0, which is therefore wrong in many sets.
pub(crate) async fn find_files(layout: &Layout<'_>, episodes: &mut [Episode]) -> Result<()> {
    let named: BTreeSet<_> = episodes.iter().map(|episode| episode.data_file.clone()).collect();
    // A mirror of the hub may list nothing, which matters only if the named files lack an episode.
    let (files, unlisted) = match layout.data_files().await {
        Ok(files) => (files, None),
        Err(error) => (named.iter().cloned().collect(), Some(error)),
    };
    let place = |file: &str| format!("{}/{file}", layout.folder.name());
    let stray = |file: &str, what: &str| {
        let cause = format!("{what} is not in the set's list of episodes, so it would not be trained");
        let next_step =
            "Add it to the list and to total_episodes in info.json, or take its rows out of the data folder";
        invalid(place(file), cause, next_step)
    };
    if !layout.shares_files() {
        return files.iter().find(|file| !named.contains(*file)).map_or(Ok(()), |file| Err(stray(file, "its episode")));
    }
    let (known, mut holders) =
        (HashSet::<u64>::from_iter(episodes.iter().map(|episode| episode.number)), HashMap::new());
    for file in &files {
        for number in BTreeSet::from_iter(counts(&layout.table(file).await?, "episode_index")?) {
            if !known.contains(&number) {
                return Err(stray(file, &format!("episode {number}")));
            }
            if let Some(first) = holders.insert(number, file) {
                let cause = format!("it has frames of episode {number}, and so has {first}");
                return Err(invalid(place(file), cause, "Take a file that is left over out of the data folder"));
            }
        }
    }
    let is_lost = |episode: &Episode| episode.length > 0 && !holders.contains_key(&episode.number);
    if let Some(error) = unlisted.filter(|_| episodes.iter().any(is_lost)) {
        return Err(error);
    }
    for episode in episodes {
        if let Some(file) = holders.get(&episode.number) {
            episode.data_file.clone_from(file);
        }
    }
    Ok(())
}

/// The columns of one data file.
pub(crate) struct DataFile {
    pub name: String,
    pub path: Arc<str>,
    /// Each episode's rows, if the file may hold several.
    rows: Option<HashMap<u64, Vec<usize>>>,
    /// Without this column, the timestamps give the order.
    frame_indices: Option<Vec<f64>>,
    pub states: Numbers,
    pub actions: Numbers,
    pub seconds: Vec<f64>,
    pub tasks: Vec<u64>,
    pub images: HashMap<String, Arc<[ColumnPart]>>,
}

impl DataFile {
    pub async fn read(layout: &Layout<'_>, name: &str, cameras: &[String], selection: &Selection) -> Result<Self> {
        let table = layout.table(name).await?;
        let states = joined(&table, "--state-column", &selection.state_column, STATE)?;
        let actions = joined(&table, "--action-column", &selection.action_column, ACTION)?;
        let seconds = scalars(&table, "timestamp")?;
        let has_indices = table.column_names().contains(&"frame_index");
        let frame_indices = has_indices.then(|| scalars(&table, "frame_index")).transpose()?;
        let tasks = if selection.prompt.is_none() { counts(&table, "task_index")? } else { Vec::new() };
        let mut images = HashMap::new();
        for key in cameras.iter().filter(|key| !layout.is_video(key)) {
            let missing = || invalid(table.path(), format!("it has no images in {}", listed([&**key])), RESTORE);
            images.insert(key.clone(), table.parts(&[key, "bytes"])?.ok_or_else(missing)?.into());
        }
        let mut rows = None;
        if layout.shares_files() {
            let rows = rows.insert(HashMap::<_, Vec<_>>::new());
            for (row, number) in counts(&table, "episode_index")?.into_iter().enumerate() {
                rows.entry(number).or_default().push(row);
            }
        }
        let (name, path) = (name.into(), table.path().into());
        Ok(Self { name, path, rows, frame_indices, states, actions, seconds, tasks, images })
    }

    /// From its first frame to its last, wherever they are in the file.
    pub fn rows_of(&self, episode: &Episode) -> Result<Vec<usize>> {
        let Episode { number, length, .. } = episode;
        let mut rows = match &self.rows {
            Some(rows) => rows.get(number).cloned().unwrap_or_default(),
            None => (0..self.seconds.len()).collect(),
        };
        if rows.len() != *length {
            let cause = format!("it has {} frames of episode {number}, whose listed length is {length}", rows.len());
            return Err(invalid(&self.path, cause, format!("{RESTORE}, or correct the list of episodes")));
        }
        let order = self.frame_indices.as_ref().unwrap_or(&self.seconds);
        rows.sort_by(|&a, &b| order[a].total_cmp(&order[b]));
        for pair in rows.windows(2) {
            let (earlier, later) = (pair[0], pair[1]);
            let cause = if self.frame_indices.is_some() && order[earlier] == order[later] {
                format!("two frames of episode {number} have the frame_index {}", order[later])
            } else if self.seconds[later] < self.seconds[earlier] {
                format!("in episode {number}, frame_index and timestamp give opposite orders")
            } else {
                continue;
            };
            let place = format!("{} (rows {} and {})", self.path, earlier + 1, later + 1);
            return Err(invalid(place, cause, "Number each episode's frames in the order of time"));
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
