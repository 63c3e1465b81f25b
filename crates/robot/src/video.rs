//! Single frames of videos, through the system's ffmpeg.
//!
//! Starting ffmpeg costs more than a seek and a frame do. So one process opens several inputs, each at its own
//! moment, and stacks their first frames into one tall picture.

use std::io;
use std::process::{Command, Output, Stdio};

use crate::error::{Error, Result, invalid};
use crate::layout::RESTORE;
use crate::mp4::Timing;
use crate::picture::{Filter, Picture};

/// One process decodes at most this many frames, and fewer of large ones.
const MOST_FRAMES: usize = 16;
const MOST_PIXELS: usize = 5 << 20;
/// What ffmpeg holds: itself, and for each pixel a decoder's frames, the stack and its copy here.
const PROCESS_BYTES: usize = 64 << 20;
const BYTES_PER_PIXEL: usize = 32;
/// Enough for durations that are rounded to milliseconds, and too little for 24 frames a second in place of 25.
const RATE_TOLERANCE: f64 = 0.035;
const INSTALL: &str = "(`apt install ffmpeg`, `brew install ffmpeg`, `winget install ffmpeg` or conda-forge's)";

pub(crate) struct Video {
    pub path: String,
    /// Width and height.
    pub size: [usize; 2],
    pub fps: f64,
}

impl Video {
    /// Frames are sought by their time, so those of a slower video would lag ever further behind the actions.
    pub fn check(&self, timing: Timing, last_seconds: f64) -> Result<()> {
        let (fps, Timing { rate, seconds }) = (self.fps, timing);
        // Some writers give the last frame no duration.
        let is_short = last_seconds > seconds + 0.5 / fps;
        let is_faster = rate > fps * (1.0 + RATE_TOLERANCE);
        if rate < fps * (1.0 - RATE_TOLERANCE) || is_faster && is_short {
            let cause = format!("it has {rate:.1} frames a second, and `fps` in meta/info.json is {fps}");
            let next_step = format!(
                "Encode it again: with `ffmpeg -r {fps} -i OLD.mp4 NEW.mp4` if it has a frame for each row, or with \
                 `-r {fps}` after the input if it keeps true time"
            );
            return Err(invalid(&self.path, cause, next_step));
        }
        if is_short {
            let cause = format!("it ends at {seconds:.3} s, so it has no frame at {last_seconds:.3} s");
            return Err(invalid(&self.path, cause, RESTORE));
        }
        Ok(())
    }

    pub fn frames_at_once(&self) -> usize {
        (MOST_PIXELS / (self.size[0] * self.size[1]).max(1)).clamp(1, MOST_FRAMES)
    }

    pub fn decoding_bytes(&self) -> u64 {
        (PROCESS_BYTES + BYTES_PER_PIXEL * self.frames_at_once() * self.size[0] * self.size[1]) as u64
    }
}

/// The frame nearest to each second. The videos are all of one size.
pub(crate) fn frames(moments: &[(&Video, f64)], side: usize, filter: Filter) -> Result<Vec<Picture>> {
    let (video, seconds) = moments[0];
    let output = command(moments).output().map_err(|error| cannot_start(&video.path, &error))?;
    let [width, height] = video.size;
    let (header, size_bytes) = (format!("P6\n{width} {}\n255\n", height * moments.len()), 3 * width * height);
    match output.stdout.strip_prefix(header.as_bytes()) {
        Some(rgb) if output.status.success() && rgb.len() == size_bytes * moments.len() && size_bytes > 0 => {
            Ok(rgb.chunks(size_bytes).map(|rgb| Picture::fitted(rgb, video.size, side, filter)).collect())
        }
        _ if moments.len() == 1 => Err(failure(video, seconds, &output)),
        // One at a time, so that the fault has a place.
        _ => moments.iter().map(|&moment| Ok(frames(&[moment], side, filter)?.remove(0))).collect(),
    }
}

fn command(moments: &[(&Video, f64)]) -> Command {
    let mut command = Command::new("ffmpeg");
    command.args(["-v", "error", "-nostdin", "-xerror", "-filter_complex_threads", "1"]).stdin(Stdio::null());
    let (mut filters, mut labels) = (String::new(), String::new());
    for (index, (video, seconds)) in moments.iter().enumerate() {
        let [from, to] = [-0.5, 0.5].map(|frames| (seconds + frames / video.fps).max(0.0));
        // A file that is really a playlist must not lead ffmpeg anywhere else.
        command.args(["-protocol_whitelist", "file", "-format_whitelist", "mov,matroska,avi", "-noautorotate"]);
        command.args(["-threads", "1", "-ss", &format!("{from:.6}"), "-i", &format!("file:{}", video.path)]);
        let first = format!("trim=end={:.6},trim=end_frame=1,settb=1,setpts=0", to - from);
        filters += &format!("[{index}:v:0]{first},format=rgb24[v{index}];");
        labels += &format!("[v{index}]");
    }
    let stack = if moments.len() == 1 { "null".into() } else { format!("vstack=inputs={}", moments.len()) };
    command.args(["-filter_complex", &format!("{filters}{labels}{stack}"), "-an", "-frames:v", "1"]);
    command.args(["-c:v", "ppm", "-f", "image2pipe", "pipe:1"]);
    // Ctrl-C asks willfit for a checkpoint, and must not fail the step by reaching ffmpeg.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(&mut command, 0x0800_0000); // CREATE_NO_WINDOW
    command
}

fn cannot_start(path: &str, error: &io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "video needs ffmpeg, and there is none on the PATH".into(),
        _ => format!("video needs ffmpeg, which cannot be started: {error}"),
    };
    invalid(path, cause, format!("Install it {INSTALL}"))
}

fn failure(video: &Video, seconds: f64, output: &Output) -> Error {
    let said = String::from_utf8_lossy(&output.stderr);
    let first_line = said.lines().next().map_or_else(|| output.status.to_string(), |line| line.trim().to_owned());
    let first_line = first_line.trim_end_matches('.').escape_debug();
    // ffmpeg's own `av1` decoder works only with a hardware accelerator.
    let lacks = ["hardware accelerated AV1", "no decoder found", "Decoder (codec", "Decoding requested"];
    let size = output.stdout.split(|&byte| byte == b'\n').nth(1).map(String::from_utf8_lossy);
    let (cause, next_step) = match size {
        _ if lacks.iter().any(|words| said.contains(words)) => (
            format!("this ffmpeg has no decoder for it ({first_line})"),
            format!("LeRobot writes AV1, which needs a build with libdav1d: install one {INSTALL}"),
        ),
        _ if said.contains("matches no streams") => ("it holds no video, and may be cut short".into(), RESTORE.into()),
        Some(size) if output.status.success() => {
            let ([width, height], size) = (video.size, size.replace(' ', " by "));
            (format!("its frames are {size}, and meta/info.json says {width} by {height}"), "Correct the shape".into())
        }
        None if output.status.success() => (format!("it has no frame at {seconds:.3} s"), RESTORE.into()),
        _ => (format!("ffmpeg cannot decode the frame at {seconds:.3} s ({first_line})"), RESTORE.into()),
    };
    invalid(&video.path, cause, next_step)
}
