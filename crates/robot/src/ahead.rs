//! Decodes the next rows' pictures while the device works on the last.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use crate::error::Result;
use crate::pictures::Pictures;
use crate::recordings::Recordings;

/// Two, so that a validation's rows do not push out the next step's.
pub(crate) const BATCHES: usize = 2;

#[derive(Default)]
pub(crate) struct Ahead(Mutex<VecDeque<Batch>>);

struct Batch {
    /// Those not taken yet.
    frames: Vec<usize>,
    thread: Option<JoinHandle<Pictures>>,
    pictures: Pictures,
}

impl Ahead {
    pub fn start(&self, recordings: &Arc<Recordings>, frames: Vec<usize>, side: usize) {
        let mut batches = self.lock();
        if frames.is_empty() || batches.iter().any(|batch| batch.frames == frames) {
            return;
        }
        // One batch is decoded at a time, which bounds the memory for decoding.
        batches.iter_mut().for_each(Batch::wait);
        if batches.len() == BATCHES {
            batches.pop_front();
        }
        // A fault comes up again, and is reported, when the frames are asked for.
        let (recordings, wanted) = (recordings.clone(), frames.clone());
        let thread = thread::Builder::new().spawn(move || recordings.pictures(&wanted, side).unwrap_or_default()).ok();
        batches.push_back(Batch { frames, thread, pictures: Pictures::new() });
    }

    /// What was decoded ahead, and the rest now.
    pub fn take(&self, recordings: &Recordings, frames: &[usize], side: usize) -> Result<Pictures> {
        let (mut batches, mut pictures) = (self.lock(), Pictures::new());
        for batch in batches.iter_mut() {
            let wanted = frames.iter().filter(|frame| batch.frames.contains(frame) && !pictures.contains_key(frame));
            let wanted: Vec<_> = wanted.copied().collect();
            if !wanted.is_empty() {
                batch.wait();
                batch.frames.retain(|frame| !wanted.contains(frame));
                pictures.extend(wanted.iter().filter_map(|frame| batch.pictures.remove_entry(frame)));
            }
        }
        batches.retain(|batch| !batch.frames.is_empty());
        let missing: Vec<_> = frames.iter().copied().filter(|frame| !pictures.contains_key(frame)).collect();
        if !missing.is_empty() {
            batches.iter_mut().for_each(Batch::wait);
            pictures.extend(recordings.pictures(&missing, side)?);
        }
        Ok(pictures)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Batch>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Batch {
    fn wait(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.pictures = thread.join().unwrap_or_default();
        }
    }
}

/// No ffmpeg outlives the run.
impl Drop for Batch {
    fn drop(&mut self) {
        self.wait();
    }
}
