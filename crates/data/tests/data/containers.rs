//! The same rows, however they were saved.

use std::sync::Arc;

use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::*;

pub const PAIRS: [[&str; 2]; 3] = [["Code, please", "007"], ["Say \"hi\"; twice", "hi\nhi"], ["Café?", "None"]];

pub fn clean() -> Vec<Value> {
    PAIRS.map(|[question, answer]| json!({"question": question, "answer": answer})).into()
}

fn joined(rows: &[Value], between: &str) -> String {
    Vec::from_iter(rows.iter().map(Value::to_string)).join(between)
}

#[track_caller]
pub fn assert_gives_the_pairs(name: &str, file: &str) {
    let tokenizer = terse();
    let dataset = read(Some(&tokenizer), 999, name, file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    let expected = PAIRS.map(|[q, a]| format!("<s>u<|im_start|>{q}</s><s>a<|im_start|>«{a}</s>»"));
    assert_eq!(marked(&tokenizer, &dataset), expected, "{file:?}");
    assert_eq!(dataset.dropped.count, 0);
}

#[test]
fn json_is_read_as_lines_an_array_or_printed_objects_under_any_name() {
    let rows = clean();
    let printed = String::from_iter(rows.iter().map(|row| format!("{row:#}\n")));
    let lines = ["\n", "\r\n\r\n", "\r", ",\n", "\n\u{feff}"].map(|between| joined(&rows, between));
    for file in lines.into_iter().chain([json!(rows).to_string(), format!("\u{feff}{:#}\n", json!(rows)), printed]) {
        for name in ["a.json", "a.JSONL", "a.txt", "a.csv", "rows"] {
            assert_gives_the_pairs(name, &file);
        }
    }
}

#[test]
fn a_fault_in_an_array_is_placed_by_line_and_row() {
    let good = r#"{"input_ids": [1, 2]}"#;
    assert_refused(read(None, 9, "a.json", format!("[{good}, {good}, {{}}]")), "a.json:1 (row 3): ");
    assert_refused(read(None, 9, "a.json", format!("[\n{good},\n{{\n'a'}}]")), "a.json:4: row 2 is not valid JSON");
    assert_refused(read(None, 9, "a.json", format!("[\n{good},\n")), "ends before its array does");
    assert_refused(read(None, 9, "a.json", format!("[\n{good}]\n{good}")), "a.json:3: there is more after");
}

#[test]
fn tables_are_read_as_spreadsheets_save_them() {
    let rows = "\"Code, please\"|007\n\"Say \"\"hi\"\"; twice\"|\"hi\nhi\"\nCafé?|None";
    for (name, delimiter) in [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t"), ("a.csv", "\t"), ("a", ",")] {
        for file in [
            format!("question|answer\n{rows}"),
            format!("\u{feff}Question| ANSWER \r\n{}\r\n", rows.replace('\n', "\r\n")).replace("| ", "|"),
            format!("Tide tables|\nExported on Monday\n|\n\nquestion|answer\n|\n{rows}\n\n|\n"),
            format!("sep=|\nquestion|answer|\n{rows}|\nquestion|answer|\n"),
        ] {
            assert_gives_the_pairs(name, &file.replace('|', delimiter));
        }
    }
    assert_gives_the_pairs("a.txt", &format!("question|answer\n{rows}").replace('|', "\t"));
}

#[test]
fn an_empty_cell_is_nothing_and_a_single_column_keeps_its_commas() {
    let tokenizer = terse();
    let dataset = read(Some(&tokenizer), 99, "a.csv", "instruction,input,output\n\"1\n\",,2\n3,,\n").unwrap();
    assert_eq!(marked(&tokenizer, &dataset), ["<s>u<|im_start|>1\n</s><s>a<|im_start|>«2</s>»"]);
    assert_eq!(named(&dataset.dropped), ["a.csv:4"]);
    let dataset = read(Some(&tokenizer), 99, "a.csv", "Text\n1, 2; 3\n\"4, 5\"").unwrap();
    assert_eq!(marked(&tokenizer, &dataset), ["<s>«1, 2; 3</s>»", "<s>«4, 5</s>»"]);
}

#[test]
fn cells_that_could_be_misread_are_refused() {
    for (row, expected) in [
        (&b"one, two,three"[..], "the header has 2 cells, and `one, two,three` has 3"),
        (b"one", "`one` has 1"),
        (b"one,\"two\nthree,four\n", "never closed"),
        (b"\"Hi\" he said,two", "text follows its closing quote"),
        (b"caf\xe9,two", "CSV UTF-8"),
    ] {
        for expected in ["a.csv:3: ", expected] {
            assert_refused(
                read(Some(&terse()), 99, "a.csv", [b"prompt,completion\r\na,b\r\n", row].concat()),
                expected,
            );
        }
    }
}

#[test]
fn parquet_from_arrow_gives_the_rows_that_went_into_it() {
    let tokenizer = terse();
    let expected = marked(&tokenizer, &read(Some(&tokenizer), 999, "a.jsonl", fixture("table.jsonl")).unwrap());
    assert_eq!(expected.len(), 5);
    for name in ["snappy.parquet", "zstd.parquet", "plain.parquet"] {
        assert_eq!(marked(&tokenizer, &read(Some(&tokenizer), 999, "a", fixture_bytes(name)).unwrap()), expected);
    }
}

/// One row group, with a column `input_ids` of JSON strings.
fn parquet_of(cells: &[String], page_rows: usize) -> Vec<u8> {
    let schema = parse_message_type("message rows { required binary input_ids (STRING); }").unwrap();
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_data_page_size_limit(usize::MAX);
    let properties = properties.set_write_batch_size(page_rows).set_data_page_row_count_limit(page_rows).build();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties)).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let cells: Vec<_> = cells.iter().map(|cell| ByteArray::from(cell.as_str())).collect();
    column.typed::<ByteArrayType>().write_batch(&cells, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_large_file_is_read_in_pieces_and_no_row_is_lost_at_their_edges() {
    let cells = |rows| Vec::from_iter((0..rows).map(|n| format!("[{},{}{}]", n / 100, " ".repeat(9000 + n), n % 100)));
    let (few, many) = (cells(330), cells(1600));
    let objects: Vec<_> = few.iter().map(|cell| format!("{{\"input_ids\":{cell},\"a\":-1.5e3}}")).collect();
    let files = [
        ("a.jsonl", objects.join("\r\n").into_bytes(), few.len(), 1),
        ("a.json", format!("[{}]", objects.join(",")).into(), few.len(), 1),
        ("a.csv", format!("id,input_ids\r\n,\"{}\"", few.join("\"\r\n,\"").replace(' ', "\n")).into(), few.len(), 1),
        ("small pages.parquet", parquet_of(&many, 20), many.len(), 8),
        // The second page outruns the first window, so the row group is read again.
        ("large pages.parquet", parquet_of(&many, 700), many.len(), 16),
    ];
    for (name, bytes, rows, most_mib) in files {
        let file = InMemory::new(name, &bytes);
        let read = file.dataset(None, &options()).unwrap().rows();
        assert!(read.iter().map(|row| (row.input_ids[0] * 100 + row.input_ids[1]) as usize).eq(0..rows), "{name}");
        assert!(file.largest_read_bytes.get() <= most_mib << 20, "{name}");
    }
}

#[test]
fn a_row_past_the_size_limit_is_refused() {
    let file = [b"{\"input_ids\": [1, 2]}\n{\"text\": \"".to_vec(), vec![b'a'; 33 << 20]].concat();
    assert_refused(read(None, 9, "a.jsonl", file), "a.jsonl:2: this row is over the limit of 32 MiB");
}

#[test]
fn a_parquet_schema_that_nests_without_end_is_refused() {
    for (depth, expected) in [(1999, "nest more than 128 deep"), (200_000, "over the limit of 2000 fields")] {
        // In Thrift: the version, then groups of one child each around an integer, then no rows.
        let count = [(depth + 1) as u8 | 0x80, ((depth + 1) >> 7) as u8 | 0x80, ((depth + 1) >> 14) as u8];
        let count = if count[2] == 0 { vec![count[0], count[1] & 0x7f] } else { count.into() };
        let groups = b"\x35\x00\x18\x01a\x15\x02\x00".repeat(depth);
        let end = b"\x15\x02\x25\x00\x18\x01b\x00\x16\x00\x19\x0c\x00";
        let footer = [&b"\x15\x02\x19\xfc"[..], &count, &groups, end].concat();
        let file = [&b"PAR1"[..], &footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
        assert_refused(read(None, 9, "a.parquet", file), expected);
    }
}

#[test]
fn a_row_of_data_is_not_taken_for_the_header() {
    for file in [
        "Question,Reply\nhi,hello\nwhat is this,a file\nwhat format is txt,text\nbye,see you",
        ",Question,Reply\n0,what format is txt,text\n1,bye,see you",
        "Question;Reply\nname three;sound,text,film\nand more;a,b,c",
        "Sentence\nhello\ntext\nbye",
    ] {
        assert_refused(read(Some(&terse()), 99, "a.csv", file), "a.csv: no header names columns");
    }
}

#[test]
fn a_title_is_not_taken_for_the_header_and_a_table_may_be_called_txt() {
    let rows = "\"Code, please\"|007\n\"Say \"\"hi\"\"; twice\"|\"hi\nhi\"\nCafé?|None";
    for title in ["", "Text\n", "Content|\n\n", "Tide tables\n"] {
        for (name, delimiter) in [("a.csv", ","), ("a.csv", ";"), ("a.txt", ","), ("a.txt", "\t")] {
            assert_gives_the_pairs(name, &format!("{title}Question|Answer\n{rows}").replace('|', delimiter));
        }
    }
    let tokenizer = terse();
    let dataset = read(Some(&tokenizer), 99, "a.csv", "Notes\ntext\nfilm, text, sound\nb\nc").unwrap();
    assert_eq!(marked(&tokenizer, &dataset), ["<s>«film, text, sound</s>»", "<s>«b</s>»", "<s>«c</s>»"]);
}

#[test]
fn only_an_index_may_stand_in_a_column_with_no_name() {
    let tokenizer = terse();
    for file in ["prompt,completion,\nhi,hello, my friend", "prompt,,completion\nhi, my friend,hello"] {
        assert_refused(read(Some(&tokenizer), 99, "a.csv", file), "a.csv:2: `my friend` is in a column with no name");
    }
    let dataset = read(Some(&tokenizer), 99, "a.csv", ",text\n0,content\n1,b").unwrap();
    assert_eq!(marked(&tokenizer, &dataset), ["<s>«content</s>»", "<s>«b</s>»"]);
}

#[test]
fn a_txt_file_is_one_text_only_if_it_is_not_rows() {
    let tokenizer = terse();
    for (file, expected) in [
        ("{\"q\": \"a\"}\n{\"q\": \"b\"}\n", "a.txt:1: this row has no field to train on"),
        ("[\n{\"q\": \"a\"}]", "this row has no field to train on"),
        ("Ask\tSay\na\tb\nc\td", "a tab-separated table"),
        ("Ask,Say\na,b\n\"c, d\",e", "a comma-separated table"),
        ("prompt,completion\nhi,hello, my friend", "a.txt:2: the header has 2 cells"),
    ] {
        assert_refused(read(Some(&tokenizer), 99, "a.txt", file), expected);
    }
    for text in [
        "Content\nOne, two\nThree",
        "High tide, low tide\nWe sail, we ride\nAt noon, inside",
        "Sound, text, and film are all kept here.\nSo are maps.",
        "{\"q\": 1} is an object.",
        "Sizes\n| input | output |\n|---|---|\n| 1 | 2 |",
    ] {
        assert_eq!(
            marked(&tokenizer, &read(Some(&tokenizer), 999, "a.txt", text).unwrap()),
            [format!("<s>«{text}</s>»")]
        );
    }
}
