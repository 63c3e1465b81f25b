//! Which tokens make a packed row. The command's tests compare a stream with mistral-finetune's own batches.

use willfit_data::Packing;

use super::*;

/// Samples of these lengths, whose ids count up from 0 through all of them.
fn packed(sources: &[&[u32]], length: u32, packing: Packing) -> Dataset {
    let (options, mut ids) = (options(), 0_u32..);
    let mut reader = Reader::new(None, &options);
    for lengths in sources {
        let line = |&length: &u32| json!({"input_ids": Vec::from_iter(ids.by_ref().take(length as usize))}).to_string();
        let lines = Vec::from_iter(lengths.iter().map(line)).join("\n");
        pollster::block_on(reader.add_file(&InMemory::new("a.jsonl", lines.as_bytes()))).unwrap();
        reader.end_source("a.jsonl").unwrap();
    }
    let mut data = reader.finish().unwrap();
    data.pack(length, packing).unwrap();
    data
}

fn fed(data: &Dataset, row: usize) -> Vec<Vec<u32>> {
    data.pieces([row]).unwrap().into_iter().map(|piece| piece.input_ids).collect()
}

fn stream(weights: &[f64], shuffle: bool) -> Packing {
    Packing::Stream { weights: weights.into(), seed: 5, shuffle, batch: 1 }
}

#[test]
fn whole_samples_wait_for_the_next_row() {
    let data = packed(&[&[3, 2, 2, 5]], 6, Packing::Whole);
    assert_eq!(data.row_lengths(), [5, 2, 5]);
    assert_eq!(fed(&data, 0), [vec![0, 1, 2], vec![3, 4]]);
}

#[test]
fn a_split_sample_has_every_token_but_its_first_trained_once() {
    let data = packed(&[&[3, 9, 2]], 5, Packing::Split);
    assert_eq!(data.row_lengths(), [5, 5, 4]);
    assert_eq!(fed(&data, 2), [[10, 11], [12, 13]]);
    let trained: Vec<_> = data.pieces(0..3).unwrap().iter().flat_map(trained_ids).collect();
    assert_eq!(trained, [1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 13]);
}

#[test]
fn a_stream_goes_round_and_any_row_can_be_asked_for_first() {
    let data = packed(&[&[3, 4]], 4, stream(&[], false));
    assert_eq!([0, 1].map(|row| fed(&data, row)), [vec![vec![0, 1], vec![3, 4]], vec![vec![5], vec![0, 1], vec![3]]]);

    let data = packed(&[&[3, 4, 9, 2, 6]], 7, stream(&[], true));
    let in_order: Vec<_> = (0..19).map(|row| fed(&data, row)).collect();
    assert_eq!([17, 3].map(|row| fed(&data, row)), [17, 3].map(|row| in_order[row].clone()));
    // Seven passes of 19 tokens: each has them all, in an order of its own.
    let mut passes: Vec<_> = in_order.concat().concat().chunks(19).map(<[u32]>::to_vec).collect();
    assert_ne!(passes[0], passes[1]);
    passes.iter_mut().for_each(|pass| pass.sort_unstable());
    assert!(passes.iter().all(|pass| *pass == passes[0]));
}

#[test]
fn sources_fill_rows_by_weight_whatever_their_size() {
    let data = packed(&[&[3], &[50, 50]], 4, stream(&[3.0, 1.0], true));
    let from_first = (0..1000).filter(|&row| fed(&data, row).concat().iter().all(|&id| id < 3)).count();
    assert!((700..800).contains(&from_first), "{from_first}");
}
