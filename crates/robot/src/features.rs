//! What `meta/info.json` says of a set's cameras.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Result, invalid, listed};
use crate::layout::Layout;

impl Layout<'_> {
    /// In the set's order.
    pub fn cameras(&self) -> Vec<&str> {
        let is_camera = |feature: &Value| matches!(feature["dtype"].as_str(), Some("video" | "image"));
        self.info.features.iter().filter(|(_, feature)| is_camera(feature)).map(|(key, _)| key.as_str()).collect()
    }

    /// Most writers leave the mark false or out, so the key and the pixels' format count too.
    pub fn is_depth(&self, camera: &str) -> bool {
        let key = camera.to_lowercase();
        let is_named = key.contains("depth") && !["rgb", "color", "colour"].iter().any(|word| key.contains(word));
        // Grey of more than 8 bits: gray10le to gray16le, and grayf32le.
        let is_deep = |info: &Value| {
            info["video.pix_fmt"]
                .as_str()
                .is_some_and(|format| format.starts_with("gray1") || format.starts_with("grayf"))
        };
        is_named || self.is_marked_as_depth(camera) || self.camera_info(camera).into_iter().any(is_deep)
    }

    pub fn is_marked_as_depth(&self, camera: &str) -> bool {
        self.camera_info(camera).iter().any(|info| info["is_depth_map"] == true || info["video.is_depth_map"] == true)
    }

    /// Writers differ in what they call it.
    fn camera_info(&self, camera: &str) -> [&Value; 2] {
        ["info", "video_info"].map(|name| &self.info.features[camera][name])
    }

    pub fn is_video(&self, camera: &str) -> bool {
        self.info.features[camera]["dtype"] == "video"
    }

    /// Width and height. Writers put the channels first or last, and do not always name the axes rightly.
    pub fn picture_size(&self, camera: &str) -> Result<[usize; 2]> {
        let shape = Vec::<u16>::deserialize(&self.info.features[camera]["shape"]).unwrap_or_default();
        match shape[..] {
            [height, width, 1 | 3 | 4] | [1 | 3 | 4, height, width] => Ok([width.into(), height.into()]),
            _ => {
                let cause = format!("the shape of {} is not a picture's", listed([camera]));
                Err(invalid(self.info_place(), cause, "Write it as [height, width, 3]"))
            }
        }
    }
}
