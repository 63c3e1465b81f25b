use super::*;

fn ids(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    read(Some(tokenizer), 999, "a.txt", text).unwrap().rows().remove(0).input_ids
}

#[test]
fn text_has_one_bos_and_ends_in_one_eos() {
    let cases = cases("texts.jsonl");
    assert_eq!(cases.len(), 2);
    for case in cases {
        let tokenizer = Tokenizer::new(&files(case["tokenizer"].as_str().unwrap(), None)).unwrap();
        let text = case["text"].as_str().unwrap();
        let mut expected: Vec<u32> = serde_json::from_value(case["input_ids"].clone()).unwrap();
        expected.push(EOS);
        for (name, bytes) in [
            ("a.jsonl", json!({"text": text}).to_string()),
            ("a.txt", text.into()),
            ("A.MD", format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        ] {
            let row = &read(Some(&tokenizer), 999, name, bytes).unwrap().rows()[0];
            assert_eq!(row.input_ids, expected, "{name}");
            assert_eq!(trained_ids(row), expected[1..], "{name}");
        }
    }
    let tokenizer = tokenizer(None);
    assert_eq!(ids(&tokenizer, "<s>tide</s>"), ids(&tokenizer, "tide"));
}

#[test]
fn long_text_is_split_with_every_token_trained_once() {
    let mut no_bos = files("bytes", None);
    let mut spec: Value = serde_json::from_slice(&no_bos.tokenizer).unwrap();
    spec["post_processor"] = Value::Null;
    no_bos.tokenizer = spec.to_string().into();
    for (tokenizer, has_bos) in [(tokenizer(None), true), (Tokenizer::new(&no_bos).unwrap(), false)] {
        let text = "The tide is high. We sail at noon.";
        let whole = ids(&tokenizer, text);
        assert_eq!(whole[0] == BOS, has_bos);
        for max_length in 2..=whole.len() {
            let dataset = read(Some(&tokenizer), max_length as u32, "a.txt", text).unwrap();
            assert_eq!(Vec::from_iter(dataset.rows().iter().flat_map(trained_ids)), whole[1..]);
            assert_eq!((dataset.cut.count, dataset.dropped.count, dataset.longest_before_cut), (0, 0, max_length));
            for pair in dataset.rows().windows(2) {
                assert_eq!(pair[1].input_ids[0], if has_bos { BOS } else { pair[0].input_ids[max_length - 1] });
            }
        }
    }
}

#[test]
fn eos_is_found_in_any_of_the_files_or_asked_for() {
    let bare = TokenizerFiles { tokenizer_config: None, ..files("bytes", None) };
    let mapped = TokenizerFiles { special_tokens_map: bytes(json!({"eos_token": "<|im_end|>"})), ..bare.clone() };
    let listed = TokenizerFiles { generation_config: bytes(json!({"eos_token_id": 3})), ..bare.clone() };
    for files in [mapped, listed] {
        assert_eq!(ids(&Tokenizer::new(&files).unwrap(), "a").last(), Some(&3));
    }
    assert_refused(read(Some(&Tokenizer::new(&bare).unwrap()), 9, "a.txt", "a"), "Set `eos_token`");
    assert_refused(Tokenizer::new(&TokenizerFiles { tokenizer: b"{".into(), ..bare }), "tiny: tokenizer.json cannot");
}

#[test]
fn streaming_gives_whole_characters() {
    for kind in ["bytes", "pieces"] {
        let tokenizer = Tokenizer::new(&files(kind, None)).unwrap();
        let ids = ids(&tokenizer, "The café ⚓🌊 is high");
        let mut decoder = tokenizer.stream_decoder();
        let pieces: Vec<_> = ids.iter().map(|&id| decoder.push(id).unwrap()).collect();
        assert!(pieces.contains(&"⚓".into()) && pieces.contains(&"🌊".into()), "{pieces:?}");
        assert_eq!(pieces.concat(), tokenizer.decode(&ids).unwrap());
    }
}

#[test]
fn streaming_goes_on_after_bytes_that_are_no_character() {
    let tokenizer = Tokenizer::new(&files("pieces", None)).unwrap();
    let mut ids = ids(&tokenizer, "⚓⚓ tide");
    ids.remove(7); // after BOS and a space, the last byte of the second anchor
    let mut decoder = tokenizer.stream_decoder();
    assert_eq!(String::from_iter(ids.iter().map(|&id| decoder.push(id).unwrap())), "<s> ⚓\u{fffd} tide</s>");
}

#[test]
fn a_book_read_in_passages_has_the_tokens_of_the_whole() {
    let texts =
        ["The tide is high.  We sail\n\nat noon, café. ".repeat(2500), "潮\n".repeat(20_000), "⚓".repeat(25_000)];
    for kind in ["bytes", "pieces"] {
        let tokenizer = Tokenizer::new(&files(kind, None)).unwrap();
        let mut whole = tokenizers::Tokenizer::from_bytes(fixture(&format!("{kind}.json"))).unwrap();
        whole.with_padding(None).with_truncation(None).unwrap();
        for text in &texts {
            let expected = [whole.encode_fast(text.as_str(), false).unwrap().get_ids(), &[EOS]].concat();
            for (name, bytes) in
                [("a.txt", text.replace('\n', "\r\n")), ("a.jsonl", json!({"content": text}).to_string())]
            {
                let rows = read(Some(&tokenizer), 500, name, bytes).unwrap().rows();
                assert!(rows.iter().flat_map(trained_ids).eq(expected.iter().copied()), "{kind} {name}");
                assert!(rows[..rows.len() - 1].iter().all(|row| row.input_ids.len() == 500));
            }
        }
    }
}
