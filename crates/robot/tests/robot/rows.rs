//! What openpi's transforms make of the same frames, as an Aloha with joint deltas.

use serde::Deserialize;
use serde_json::Value;
use willfit_data::{Tokenizer, TokenizerFiles};
use willfit_ops::Random;
use willfit_robot::{Fast, Joints, Recipe, Samples, Scaling, Statistics, Text, Wording};

use super::*;

const PADDED: usize = 16;

#[derive(Deserialize)]
struct Expected {
    frame: usize,
    pi0: Vec<u32>,
    pi05: Vec<u32>,
    fast: Vec<u32>,
    postfix_tokens: usize,
    decoded: Vec<f32>,
    deviation: Normalised,
    quantiles: Normalised,
}

#[derive(Deserialize)]
struct Normalised {
    state: Vec<f32>,
    actions: Vec<f32>,
}

fn fast() -> Fast {
    block_on(Fast::read(&LocalFolder::new(fixture("fast")), HORIZON)).unwrap()
}

fn samples(wording: Wording, scaling: Scaling) -> Samples {
    let recordings = read(&fixture("v3.0"), selection()).unwrap();
    let name = "tokenizer.model";
    let files =
        TokenizerFiles { name: name.into(), tokenizer: fs::read(fixture(name)).unwrap(), ..TokenizerFiles::default() };
    let text = Text::new(Tokenizer::new(&files).unwrap(), wording, 1024).unwrap();
    let joints = Joints::new(&recordings, &[6, -1, 6, -1], true).unwrap();
    let statistics =
        Statistics::parse("", &fs::read(fixture("norm_stats.json")).unwrap(), &recordings, scaling).unwrap();
    let (horizon, state_dim, action_dim, image_size) = (HORIZON, PADDED, PADDED, 24);
    Samples::new(recordings, Recipe { text, joints, statistics, scaling, horizon, state_dim, action_dim, image_size })
}

fn padded(values: &[f32]) -> Vec<f32> {
    values.chunks(JOINTS).flat_map(|step| [step, &[0.0; PADDED - JOINTS]].concat()).collect()
}

#[test]
fn statistics_are_openpis() {
    let recordings = read(&fixture("v3.0"), selection()).unwrap();
    let joints = Joints::new(&recordings, &[6, -1, 6, -1], true).unwrap();
    let computed = Statistics::of(&recordings, &all_frames(), &joints, HORIZON).to_json();
    let (computed, expected): (Value, Value) = (serde_json::from_str(&computed).unwrap(), json("norm_stats.json"));
    for part in ["state", "actions"] {
        for key in ["mean", "std", "q01", "q99"] {
            let [computed, expected] =
                [&computed, &expected].map(|file| Vec::<f32>::deserialize(&file["norm_stats"][part][key]).unwrap());
            assert_close(&computed, &expected, 1e-6);
        }
    }
}

#[test]
fn the_three_policies_rows_are_openpis() {
    let policies = [
        samples(Wording::Prompt, Scaling::Deviation),
        samples(Wording::PromptAndState, Scaling::Quantiles),
        samples(Wording::Fast(Box::new(fast())), Scaling::Quantiles),
    ];
    let surveys = policies.each_ref().map(|samples| samples.survey(&all_frames()).unwrap());
    for expected in json::<[Expected; 4]>("rows.json") {
        let Expected { frame, pi0, pi05, fast, postfix_tokens, deviation, quantiles, .. } = &expected;
        let wanted = [(pi0, 0, deviation), (pi05, 0, quantiles), (fast, *postfix_tokens, quantiles)];
        for ((samples, survey), (ids, postfix_tokens, numbers)) in policies.iter().zip(&surveys).zip(wanted) {
            let row = samples.without_pictures(*frame).unwrap();
            assert_eq!((&row.ids, row.prompt_tokens), (ids, ids.len() - postfix_tokens));
            assert_eq!(survey.tokens[*frame] as usize, ids.len());
            assert_close(&row.state, &padded(&numbers.state), 1e-5);
            assert_close(&row.actions, &padded(&numbers.actions), 1e-5);
            let recorded = samples.recordings.chunk(*frame, HORIZON).collect::<Vec<_>>().concat();
            assert_close(&samples.in_robot_units(&row.state, &row.actions).concat(), &recorded, 1e-6);
        }
        let postfix = &fast[fast.len() - postfix_tokens..];
        assert_close(&policies[2].decode_actions(postfix).unwrap(), &padded(&expected.decoded), 1e-5);
        // Without its last action token, or without its opening, it is no chunk.
        assert_eq!(policies[2].decode_actions(&postfix[..postfix.len() - 3]), None);
        assert_eq!(policies[2].decode_actions(&postfix[1..]), None);
    }
}

#[test]
fn fast_round_trips_within_its_rounding_and_says_when_it_clamps() {
    let fast = fast();
    for seed in (0..50).map(Random::new) {
        let chunk: Vec<f64> = (0..(HORIZON * JOINTS) as u64).map(|at| f64::from(3.0 * seed.signed(at))).collect();
        let (ids, is_clamped) = fast.encode(&chunk).unwrap();
        let squares: f64 = fast.decode(&ids, JOINTS).unwrap().iter().zip(&chunk).map(|(a, b)| (a - b).powi(2)).sum();
        // The transform keeps lengths, and each coefficient moves by half a tenth at most.
        assert!(!is_clamped && (squares / chunk.len() as f64).sqrt() <= 0.05);
    }
    assert!(fast.encode(&[-20.0; HORIZON]).unwrap().1 && fast.encode(&[1e9; HORIZON]).unwrap().1);
}

#[test]
fn an_empty_slot_is_absent_but_black_for_fast() {
    let row = |wording| samples(wording, Scaling::Quantiles).rows(&[3], &[None]).unwrap().remove(0);
    let (plain, fast) = (row(Wording::Prompt), row(Wording::Fast(Box::new(fast()))));
    assert_eq!(fast.images, [plain.images.clone(), vec![vec![-1.0; 3 * 24 * 24]]].concat());
    // The wrist's frame 3 is of the colour (60, 193, 180) near its bottom, with black on both sides.
    let pixel = |x: usize| [0, 1, 2].map(|channel| plain.images[1][(channel * 24 + 23) * 24 + x]);
    assert_close(&pixel(12), &[60.0, 193.0, 180.0].map(|byte| byte / 127.5 - 1.0), 1e-6);
    assert_eq!(pixel(0), [-1.0; 3]);
}

#[test]
fn a_row_depends_on_its_draw_and_not_on_what_was_decoded_ahead() {
    let samples = samples(Wording::Prompt, Scaling::Deviation);
    let images = |frames: &[usize], seed: Option<u64>| {
        let rows = samples.rows(frames, &vec![seed.map(Random::new); frames.len()]).unwrap();
        rows.into_iter().map(|row| row.images).collect::<Vec<_>>()
    };
    let expected = images(&[20, 2, 9, 2], Some(1));
    samples.prefetch(vec![2, 5]);
    samples.prefetch(vec![20]);
    assert_eq!(images(&[20, 2, 9, 2], Some(1)), expected);
    let (other, plain) = (images(&[20], Some(2)).remove(0), images(&[20], None).remove(0));
    assert!(other[0] != expected[0][0] && other[1] != expected[0][1] && other[1] != plain[1]);
    assert!(other.concat().iter().all(|value| (-1.0..=1.0).contains(value)));
    // The wrist's view does not move: its black margin stays where it is, all of one colour.
    let margin = plain[1].iter().zip(&other[1]).filter(|(plain, _)| **plain == -1.0);
    assert!(margin.clone().count() > 0 && margin.into_iter().all(|(_, value)| *value == other[1][0]));
}
