//! Dropout, and DoRA's magnitudes.

use willfit_graph::Op;

use crate::rig::{Rig, expect};
use crate::tensor::{Tensor, dot};

pub fn rescale(rig: &Rig) {
    for (rows, cols) in rig.shapes() {
        let (x, dy, y) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0), &Tensor::nan(rows, cols));
        let (magnitude, norms) = (&rig.uniform(1, cols, 2.0), &rig.uniform(1, cols, 3.0));
        let want = y.each(|i, j| x.at(i, j) * magnitude.at(0, j) / norms.at(0, j));
        rig.check(Op::Rescale { x, magnitude, norms, y }, &[expect(y, want, 5e-6)]);

        let d_magnitude = &rig.uniform(1, cols, 1.0);
        let sum = |j| (0..rows).map(|i| x.at(i, j) * dy.at(i, j)).sum::<f64>();
        let want = d_magnitude.each(|_, j| d_magnitude.at(0, j) + sum(j) / norms.at(0, j));
        rig.check(Op::MagnitudeBackward { x, dy, norms, d_magnitude }, &[expect(d_magnitude, want, 1e-4)]);
    }
}

pub fn rescale_gradient(rig: &Rig) {
    let (rows, cols) = (7, 37);
    let (x, dy, magnitude) = (&rig.uniform(rows, cols, 1.0), &rig.uniform(rows, cols, 1.0), &rig.uniform(1, cols, 1.0));
    let (norms, y, d_magnitude) = (&Tensor::full(1, cols, 1.5), &Tensor::nan(rows, cols), &Tensor::full(1, cols, 0.0));
    let apply = |x: &Tensor, magnitude: &Tensor| rig.run(Op::Rescale { x, magnitude, norms, y }, [y]);
    let [dx] = &apply(dy, magnitude);
    let [d_magnitude] = &rig.run(Op::MagnitudeBackward { x, dy, norms, d_magnitude }, [d_magnitude]);
    rig.check_gradient("x", x, dx, |x| dot(&apply(x, magnitude)[0].values, &dy.values));
    rig.check_gradient("magnitude", magnitude, d_magnitude, |magnitude| {
        dot(&apply(x, magnitude)[0].values, &dy.values)
    });
}
