//! The safetensors crate writes what we read, and reads what we write.

use std::cell::Cell;
use std::fs;
use std::rc::Rc;

use pollster::block_on;
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde_json::json;
use willfit_formats::{
    BoxFuture, Checkpoint, Dtype, File, Folder, LocalFolder, Result, read_whole, safetensors_header,
};

use crate::assert_refused;

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n";

/// A file of 2 x 3 bf16 tensors. Each one's bytes count up from its name's first letter.
pub fn weights(names: &[&str]) -> Vec<u8> {
    let data: Vec<Vec<u8>> = names.iter().map(|name| (name.as_bytes()[0]..).take(12).collect()).collect();
    let views = data.iter().map(|bytes| TensorView::new(safetensors::Dtype::BF16, vec![2, 3], bytes).unwrap());
    safetensors::serialize(names.iter().zip(views), None).unwrap()
}

fn with_header(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn open(files: &[(&str, &[u8])]) -> Result<Checkpoint> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    block_on(Checkpoint::open(&LocalFolder::new(folder.path())))
}

fn open_sharded(weight_map: serde_json::Value, second: &[&str]) -> Result<Checkpoint> {
    let index = format!("\u{feff}{}", json!({ "metadata": {}, "weight_map": weight_map }));
    open(&[(INDEX, index.as_bytes()), ("one", &weights(&["a", "b"])), ("two", &weights(second))])
}

#[test]
fn tensors_are_listed_and_read_in_pieces() {
    let checkpoint = open(&[(WEIGHTS, &weights(&["a", "k"]))]).unwrap();
    let info = &checkpoint.tensors()["k"];
    assert_eq!((&info.dtype, &info.shape[..], info.size_bytes), (&Dtype::Bf16, &[2, 3][..], 12));
    assert!(info.file.ends_with(WEIGHTS));
    let mut piece = [0; 3];
    block_on(checkpoint.read("k", 9, &mut piece)).unwrap();
    assert_eq!(&piece, b"tuv");
    assert_refused(block_on(checkpoint.read("a", 10, &mut piece)), &["`a` has 12 bytes", "13"]);
    assert_refused(block_on(checkpoint.read("a", u64::MAX, &mut piece)), &["`a` has 12 bytes"]);
    assert_refused(block_on(checkpoint.read("z", 0, &mut piece)), &["no tensor `z`"]);
}

#[test]
fn every_type_is_named() {
    let (f32, f16, i8) = (safetensors::Dtype::F32, safetensors::Dtype::F16, safetensors::Dtype::I8);
    for (stored, count, dtype) in [(f32, 1, Dtype::F32), (f16, 2, Dtype::F16), (i8, 4, Dtype::Other("I8".into()))] {
        let file = safetensors::serialize([("a", TensorView::new(stored, vec![count], &[0; 4]).unwrap())], None);
        assert_eq!(open(&[(WEIGHTS, &file.unwrap())]).unwrap().tensors()["a"].dtype, dtype);
    }
}

/// A folder that is not on disk, as a browser's would be. It has one file, and notes how far it was read.
#[derive(Clone)]
struct Watched(Rc<(Vec<u8>, Cell<usize>)>);

impl Folder for Watched {
    fn name(&self) -> String {
        "folder".into()
    }
    fn open<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(async { Ok(Some(Box::new(self.clone()) as _)) })
    }
}

impl File for Watched {
    fn name(&self) -> String {
        "file".into()
    }
    fn size_bytes(&self) -> u64 {
        self.0.0.len() as u64
    }
    fn read<'a>(&'a self, offset_bytes: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        let ((bytes, furthest), start) = (&*self.0, offset_bytes as usize);
        into.copy_from_slice(&bytes[start..start + into.len()]);
        furthest.set(furthest.get().max(start + into.len()));
        Box::pin(async { Ok(()) })
    }
}

#[test]
fn opening_reads_only_the_header() {
    let folder = Watched(Rc::new((weights(&["a", "b"]), Cell::new(0))));
    block_on(Checkpoint::open_file(&folder, "any")).unwrap();
    assert_eq!(folder.0.1.get(), folder.0.0.len() - 24);
}

#[test]
fn shards_are_joined_with_tensors_that_the_index_omits() {
    let checkpoint = open_sharded(json!({ "a": "one", "c": "two" }), &["c"]).unwrap();
    assert_eq!(checkpoint.tensors().keys().collect::<Vec<_>>(), ["a", "b", "c"]);
    let mut piece = [0; 2];
    block_on(checkpoint.read("c", 1, &mut piece)).unwrap();
    assert_eq!(&piece, b"de");
}

#[test]
fn a_wrong_index_is_refused() {
    assert_refused(open_sharded(json!({ "c": "three" }), &["c"]), &[INDEX, "`three`, which is missing"]);
    assert_refused(open_sharded(json!({ "c\u{1b}[2J": "two" }), &["c"]), &["`two`, which has no such tensor"]);
    assert_refused(open_sharded(json!({ "a": "one", "b": "two" }), &["b"]), &["`b` is in both"]);
    assert_refused(open_sharded(json!([]), &["c"]), &[INDEX, "line 1"]);
    for path in ["../one", "/one", "x/../../one", "..\\one", "C:one", ""] {
        assert_refused(open_sharded(json!({ "a": path }), &["c"]), &["outside"]);
    }
}

#[test]
fn a_file_cut_anywhere_says_so() {
    let file = weights(&["a", "b"]);
    for length in 0..file.len() {
        assert_refused(open(&[(WEIGHTS, &file[..length])]), &[WEIGHTS, "cut off"]);
    }
    assert_refused(open(&[(WEIGHTS, &file[..file.len() - 7])]), &[&format!(": 7 of its {} bytes", file.len())]);
}

#[test]
fn damaged_and_foreign_files_are_named() {
    let cases = [
        (POINTER.to_vec(), "git lfs pull"),
        (b"GGUF\x03\0\0\0".to_vec(), "it is GGUF"),
        (b"PK\x03\x04\0\0\0\0".to_vec(), "save_pretrained"),
        (vec![0xff; 64], "over the limit"),
        (with_header("{\"a\":"), "header is damaged"),
        (with_header(r#"{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}}"#), "header is damaged"),
        (with_header(r#"{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}"#), "overflow"),
        ([weights(&["a"]), vec![0; 5]].concat(), "5 bytes follow"),
    ];
    for (file, part) in cases {
        assert_refused(open(&[(WEIGHTS, &file)]), &[WEIGHTS, part]);
    }
}

#[test]
fn a_folder_without_safetensors_says_what_it_has() {
    assert_refused(open(&[("pytorch_model.bin", b"")]), &["pytorch_model.bin", "save_pretrained"]);
    assert_refused(open(&[("q4.gguf", b"")]), &["q4.gguf", "GGUF"]);
    assert_refused(open(&[("model-00001-of-00002.safetensors", b"")]), &[INDEX, "00001"]);
    assert_refused(open(&[]), &["it has no model.safetensors"]);
}

#[test]
fn small_files_are_read_whole_up_to_a_limit() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("small"), "12345").unwrap();
    fs::write(root.path().join("pointer"), POINTER).unwrap();
    fs::create_dir(root.path().join("folder")).unwrap();
    let read = |folder, file, limit| block_on(read_whole(&LocalFolder::new(root.path().join(folder)), file, limit));
    assert_eq!(read("", "small", 5).unwrap().unwrap(), b"12345");
    assert_eq!(read("", "absent", 5).unwrap(), None);
    assert_refused(read("", "small", 4), &["5 bytes", "at most 4"]);
    assert_refused(read("", "pointer", 999), &["git-lfs pointer"]);
    assert_refused(read("", "folder", 5), &["not a regular file"]);
    assert_refused(read("absent", "small", 5), &["no such folder"]);
    assert_refused(read("small", "small", 5), &["not a folder"]);
}

#[test]
fn the_safetensors_crate_reads_what_we_write() {
    let header = safetensors_header(&[("z", vec![2, 1]), ("a", vec![3])]);
    assert_eq!(header.len() % 8, 0);
    let data: Vec<u8> = (0..20).collect();
    let file = [header, data.clone()].concat();
    let read = SafeTensors::deserialize(&file).unwrap();
    assert_eq!(read.tensor("z").unwrap(), TensorView::new(safetensors::Dtype::F32, vec![2, 1], &data[..8]).unwrap());
    assert_eq!(read.tensor("a").unwrap().data(), &data[8..]);
    let (_, header) = SafeTensors::read_metadata(&file).unwrap();
    assert_eq!(json!(header.metadata()), json!({ "format": "pt", "willfit_format": "1" }));
}
