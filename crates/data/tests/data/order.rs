use willfit_data::Order;

use super::Rows;

use super::*;

fn epoch(order: Order, epoch: usize) -> Vec<usize> {
    let steps = order.steps_per_epoch();
    (epoch * steps..(epoch + 1) * steps).flat_map(|step| order.rows_of_step(step)).collect()
}

#[test]
fn the_last_partial_batch_is_trained() {
    let order = Order::new(5, 2, 0, false);
    assert_eq!([0, 1, 2, 3].map(|step| order.rows_of_step(step)), [&[0, 1][..], &[2, 3], &[4], &[0, 1]]);
}

#[test]
fn each_epoch_has_every_row_once() {
    for rows in (1..70).chain([1023, 1024, 1025]) {
        let mut seen = epoch(Order::new(rows, 8, 7, true), 1);
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..rows));
    }
}

#[test]
fn the_shuffle_depends_on_seed_and_epoch_only() {
    let first = epoch(Order::new(50, 4, 1, true), 0);
    assert_eq!(first, epoch(Order::new(50, 7, 1, true), 0));
    assert_ne!(first, epoch(Order::new(50, 4, 1, true), 1));
    assert_ne!(first, epoch(Order::new(50, 4, 2, true), 0));
}

#[test]
fn any_row_is_as_likely_in_any_position() {
    let mut counts = [[0; 5]; 5];
    for step in 0..5000 {
        for (position, row) in Order::new(5, 5, 3, true).rows_of_step(step).into_iter().enumerate() {
            counts[position][row] += 1;
        }
    }
    // 1000 expected, with a standard deviation of 28.
    assert!(counts.as_flattened().iter().all(|count| (880..1120).contains(count)), "{counts:?}");
}

#[test]
fn random_rows_are_full_and_all_trained() {
    let rows = Dataset::random(3, 200, 7, 1).rows();
    assert_eq!(Vec::from_iter(rows.iter().map(Row::trained_tokens)), [199; 3]);
    assert_eq!(trained_ids(&rows[0]), rows[0].input_ids[1..]);
    assert_eq!(rows[0].input_ids.iter().max(), Some(&6));
    assert_ne!(rows[0], rows[1]);
    assert_eq!(rows, Dataset::random(3, 200, 7, 1).rows());
    assert_ne!(rows, Dataset::random(3, 200, 7, 2).rows());
}
