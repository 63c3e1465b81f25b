//! The timing that an MP4 file's index states. A set has thousands of videos, too many to start ffmpeg for each.

use std::collections::BTreeMap;
use std::ops::Range;

use willfit_formats::File;

/// Of a table of frame durations: a day of video in which no two neighbours are alike.
const TABLE_BYTES: u64 = 32 << 20;
/// Among the children of one box. A fragmented file has more, and no such table.
const MOST_BOXES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// Frames a second, going by the commonest frame's duration.
    pub rate: f64,
    pub seconds: f64,
}

/// Of the first video track. `None` for any other kind of file, and for a damaged one, which ffmpeg then names.
pub(crate) async fn timing(file: &dyn File) -> Option<Timing> {
    let movie = descend(file, 0..file.size_bytes(), &[b"moov"]).await?;
    for track in children(file, movie, b"trak").await {
        let media = descend(file, track, &[b"mdia"]).await?;
        let handler = words(file, descend(file, media.clone(), &[b"hdlr"]).await?).await?;
        if handler.get(2)?.to_be_bytes() != *b"vide" {
            continue;
        }
        // Two dates come before the ticks in a second, and version 1 doubles their width.
        let header = words(file, descend(file, media.clone(), &[b"mdhd"]).await?).await?;
        let ticks_a_second = f64::from(*header.get(if header.first()? >> 24 == 1 { 5 } else { 3 })?);
        // After the version and the length come pairs: so many frames, of so many ticks each.
        let table = words(file, descend(file, media, &[b"minf", b"stbl", b"stts"]).await?).await?;
        let mut frames_by_ticks = BTreeMap::new();
        for &[frames, ticks] in table.get(2..)?.as_chunks::<2>().0 {
            *frames_by_ticks.entry(ticks).or_insert(0.0) += f64::from(frames);
        }
        let (&usual_ticks, _) = frames_by_ticks.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let ticks: f64 = frames_by_ticks.iter().map(|(&ticks, frames)| f64::from(ticks) * frames).sum();
        let timing = Timing { rate: ticks_a_second / f64::from(usual_ticks), seconds: ticks / ticks_a_second };
        return timing.rate.is_normal().then_some(timing);
    }
    None
}

/// The contents of the first box of each kind, one inside the other.
async fn descend(file: &dyn File, mut within: Range<u64>, kinds: &[&[u8; 4]]) -> Option<Range<u64>> {
    for kind in kinds {
        within = children(file, within, kind).await.into_iter().next()?;
    }
    Some(within)
}

/// The contents of each box of this kind, as far as the boxes are sound.
async fn children(file: &dyn File, mut within: Range<u64>, kind: &[u8; 4]) -> Vec<Range<u64>> {
    let mut found = Vec::new();
    for _ in 0..MOST_BOXES {
        let start = within.start;
        let (header_bytes, size_bytes, name) = match words(file, start..within.end.min(start + 16)).await.as_deref() {
            Some(&[1, name, high, low]) => (16, u64::from(high) << 32 | u64::from(low), name),
            Some(&[0, name, ..]) => (8, within.end - start, name),
            Some(&[size_bytes, name, ..]) => (8, size_bytes.into(), name),
            _ => break,
        };
        if !(header_bytes..=within.end - start).contains(&size_bytes) {
            break;
        }
        within.start += size_bytes;
        found.extend((name.to_be_bytes() == *kind).then_some(start + header_bytes..within.start));
    }
    found
}

async fn words(file: &dyn File, range: Range<u64>) -> Option<Vec<u32>> {
    let size_bytes = Some(range.end - range.start).filter(|&size_bytes| size_bytes <= TABLE_BYTES)?;
    let mut bytes = vec![0; size_bytes as usize];
    file.read(range.start, &mut bytes).await.ok()?;
    Some(bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect())
}
