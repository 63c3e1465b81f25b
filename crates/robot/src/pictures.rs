//! The pictures of scattered frames, gathered into jobs that share a process or a page, on a few threads.

use std::collections::{BTreeMap, HashMap};
use std::ptr;
use std::sync::Mutex;
use std::thread;

use willfit_data::ColumnPart;

use crate::error::{Result, invalid};
use crate::picture::{Filter, Picture};
use crate::recordings::{Recordings, Source};
use crate::video::{self, Video};

const THREADS: usize = 4;
/// An embedded picture is held as it is decoded, in RGB, and while it is resized.
const BYTES_PER_PIXEL: usize = 12;

/// Each frame's, one for each slot that is filled.
pub(crate) type Pictures = HashMap<usize, Vec<Picture>>;

enum Decoding<'a> {
    Video(Vec<(&'a Video, f64)>),
    Embedded(&'a ColumnPart, Vec<usize>),
}

impl Recordings {
    /// Fitted into squares of `side` pixels.
    pub fn pictures(&self, frames: &[usize], side: usize) -> Result<Pictures> {
        let jobs = self.jobs(frames);
        let (waiting, done) = (Mutex::new(jobs.iter().enumerate()), Mutex::new(BTreeMap::new()));
        let next = || waiting.lock().expect("nothing panics under this lock").next();
        let work = || {
            while let Some((index, (_, job))) = next() {
                let pictures = job.run(side, self.selection.filter);
                done.lock().expect("nothing panics under this lock").insert(index, pictures);
            }
        };
        thread::scope(|scope| {
            for _ in 1..THREADS.min(jobs.len()) {
                // With fewer threads it only takes longer.
                thread::Builder::new().spawn_scoped(scope, work).ok();
            }
            work();
        });
        // The jobs are in the order of the slots.
        let mut pictures = Pictures::new();
        for ((frames, _), done) in jobs.iter().zip(done.into_inner().expect("the threads have ended").into_values()) {
            frames.iter().zip(done?).for_each(|(&frame, picture)| pictures.entry(frame).or_default().push(picture));
        }
        Ok(pictures)
    }

    /// The most that one call of [`Self::pictures`] holds, besides its result.
    pub(crate) fn decoding_bytes(&self) -> u64 {
        let bytes = |source: &Source| match source {
            Source::Video { video, .. } => video.decoding_bytes(),
            Source::Embedded { parts, size: [width, height], .. } => {
                let page_bytes = parts.iter().map(ColumnPart::reading_bytes).max().unwrap_or(0);
                page_bytes.min(u32::MAX.into()) + (BYTES_PER_PIXEL * width * height) as u64
            }
        };
        THREADS as u64 * self.episodes.iter().flat_map(|episode| &episode.cameras).map(bytes).max().unwrap_or(0)
    }

    fn jobs(&self, frames: &[usize]) -> Vec<(Vec<usize>, Decoding<'_>)> {
        let mut frames = frames.to_vec();
        frames.sort_unstable();
        frames.dedup();
        let mut jobs: Vec<(Vec<usize>, Decoding)> = Vec::new();
        for camera in 0..self.episodes[0].cameras.len() {
            let first_job = jobs.len();
            for &frame in &frames {
                let episode = self.episode(frame);
                let job = match &episode.cameras[camera] {
                    Source::Video { video, start_seconds } => {
                        Decoding::Video(vec![(video, start_seconds + self.seconds[frame])])
                    }
                    Source::Embedded { parts, .. } => {
                        let row = self.rows[frame];
                        Decoding::Embedded(&parts[parts.partition_point(|part| part.rows.end <= row)], vec![row])
                    }
                };
                if jobs[first_job..].last_mut().is_some_and(|(_, last)| last.take_on(&job)) {
                    jobs.last_mut().expect("it was just extended").0.push(frame);
                } else {
                    jobs.push((vec![frame], job));
                }
            }
        }
        jobs
    }
}

impl Decoding<'_> {
    /// Adds a job of one frame to this one, if that saves work.
    fn take_on(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Video(moments), Self::Video(new))
                if moments[0].0.size == new[0].0.size && moments.len() < new[0].0.frames_at_once() =>
            {
                moments.extend(new);
            }
            (Self::Embedded(part, rows), Self::Embedded(other, new))
                if ptr::eq(*part, *other) && rows.last() < new.first() =>
            {
                rows.extend(new);
            }
            _ => return false,
        }
        true
    }

    fn run(&self, side: usize, filter: Filter) -> Result<Vec<Picture>> {
        match self {
            Self::Video(moments) => video::frames(moments, side, filter),
            Self::Embedded(part, rows) => {
                let decode = |row: usize, bytes: &[u8]| {
                    Picture::decoded(bytes, side, filter).map_err(|error| {
                        let place = format!("{} (row {})", part.path(), row + 1);
                        let cause = format!("an image cannot be decoded: {}", error.to_string().trim_end_matches('.'));
                        invalid(place, cause, "Embed it as PNG or JPEG, or remove its episode")
                    })
                };
                part.cells(rows, decode)?.into_iter().collect()
            }
        }
    }
}
