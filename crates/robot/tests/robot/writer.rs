//! Writes v3.0 sets with the flaws that real ones have.

use std::fs;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;
use tempfile::TempDir;

/// An episode, a `frame_index`, and the tenth of a second at which it was recorded.
pub type Frame = (u8, u8, u8);

/// In order, and on time.
pub fn episode(number: u8, length: u8) -> Vec<Frame> {
    (0..length).map(|index| (number, index, index)).collect()
}

/// A frame's state, and every byte of its picture.
pub fn mark((number, _, tenths): Frame) -> u8 {
    10 * number + tenths
}

/// The list gives each episode's number and length, and puts them all in the first data file.
pub fn set(listed: &[(u8, u8)], files: &[(&str, Vec<Frame>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let column = |value: fn(&(u8, u8)) -> u8| listed.iter().map(|episode| value(episode).into()).collect();
    let columns = [
        ("episode_index", column(|episode| episode.0)),
        ("length", column(|episode| episode.1)),
        ("data/chunk_index", column(|_| 0)),
        ("data/file_index", column(|_| 0)),
    ];
    write(&folder.path().join("meta/episodes/chunk-000/file-000.parquet"), &columns, &[]);
    for (name, frames) in files {
        let column = |value: fn(Frame) -> f64| frames.iter().copied().map(value).collect();
        let columns = [
            ("episode_index", column(|frame| frame.0.into())),
            ("frame_index", column(|frame| frame.1.into())),
            ("timestamp", column(|frame| f64::from(frame.2) / 10.0)),
            ("state", column(|frame| mark(frame).into())),
            ("action", column(|frame| -f64::from(mark(frame)))),
        ];
        let pictures: Vec<_> = frames.iter().map(|&frame| png(mark(frame))).collect();
        write(&folder.path().join("data").join(name), &columns, &pictures);
    }
    let info = json!({"codebase_version": "v3.0", "fps": 10, "total_episodes": listed.len(),
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "features": {"image": {"dtype": "image", "shape": [2, 2, 3]}}});
    fs::write(folder.path().join("meta/info.json"), info.to_string()).unwrap();
    folder
}

fn png(byte: u8) -> ByteArray {
    let mut bytes = Cursor::new(Vec::new());
    image::RgbImage::from_pixel(2, 2, [byte; 3].into()).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner().into()
}

fn write(path: &Path, columns: &[(&str, Vec<f64>)], pictures: &[ByteArray]) {
    let mut fields: String = columns.iter().map(|(name, _)| format!("required double {name}; ")).collect();
    if !pictures.is_empty() {
        fields += "required group image { required binary bytes; }";
    }
    let schema = Arc::new(parse_message_type(&format!("message frames {{ {fields} }}")).unwrap());
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = SerializedFileWriter::new(fs::File::create(path).unwrap(), schema, Arc::default()).unwrap();
    let (mut group, mut columns) = (file.next_row_group().unwrap(), columns.iter());
    while let Some(mut column) = group.next_column().unwrap() {
        match column.untyped() {
            ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&columns.next().unwrap().1, None, None),
            ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(pictures, None, None),
            _ => unreachable!("the schema has no other type"),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    file.close().unwrap();
}
