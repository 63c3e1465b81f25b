//! The gated delta rule, token by token. `shaders/delta.wgsl` derives its backward pass, which keeps no past state.

use std::iter::zip;
use std::ops::Range;

use willfit_ops::{DeltaHeads, Token};

use crate::math::{add_scaled, dot};
use crate::simd::vectorised;
use crate::threads::{for_each, for_rows, with_scratch};
use crate::view::{View, ViewMut};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub tokens: View<'a>,
    pub qk: View<'a>,
    pub v: View<'a>,
    pub gates: View<'a>,
    pub heads: DeltaHeads,
}

/// One token, as one head sees it.
struct Step<'a> {
    q: &'a [f32],
    k: &'a [f32],
    v: &'a [f32],
    /// `None` at the start of a row.
    decay: Option<f32>,
    beta: f32,
}

impl<'a> Inputs<'a> {
    fn dims(self) -> [usize; 2] {
        [self.heads.key_dim as usize, self.heads.value_dim as usize]
    }

    fn group(self) -> usize {
        (self.heads.heads / self.heads.key_heads) as usize
    }

    #[inline(always)]
    fn step(self, row: usize, head: usize) -> Step<'a> {
        let ([key_dim, value_dim], gates) = (self.dims(), self.gates.row(row));
        let (queries, keys) = self.qk.row(row).split_at(self.qk.cols() / 2);
        let [q, k] = [queries, keys].map(|all| &all[span(head / self.group(), key_dim)]);
        let decay = (self.tokens.record::<Token>(row).position > 0).then(|| (-gates[head]).exp());
        Step { q, k, v: &self.v.row(row)[span(head, value_dim)], decay, beta: gates[gates.len() / 2 + head] }
    }

    /// Takes `s` over one token. Leaves `v - Sᵀk` in `error`, and the output in `o`.
    #[inline(always)]
    fn advance(self, step: &Step, s: &mut [f32], error: &mut [f32], o: &mut [f32]) {
        let [q_scale, k_scale] = self.heads.scales();
        error.copy_from_slice(step.v);
        for (line, k) in zip(s.chunks_exact_mut(o.len()), step.k) {
            fade(line, step.decay);
            add_scaled(error, -k * k_scale, line);
        }
        o.fill(0.0);
        for (line, (q, k)) in zip(s.chunks_exact_mut(o.len()), zip(step.q, step.k)) {
            add_scaled(line, step.beta * k * k_scale, error);
            add_scaled(o, q * q_scale, line);
        }
    }
}

fn span(index: usize, size: usize) -> Range<usize> {
    index * size..(index + 1) * size
}

#[inline(always)]
fn fade(line: &mut [f32], decay: Option<f32>) {
    match decay {
        Some(decay) => line.iter_mut().for_each(|value| *value *= decay),
        None => line.fill(0.0),
    }
}

fn column_tiles(all: ViewMut, cols: usize) -> impl Iterator<Item = ViewMut> {
    let rows = all.rows();
    all.tiles(rows, cols).map(|(_, _, tile)| tile)
}

pub fn forward(inputs: Inputs, state: ViewMut, o: ViewMut) {
    let [key_dim, value_dim] = inputs.dims();
    for_each(
        zip(column_tiles(state, value_dim), column_tiles(o, value_dim)).enumerate(),
        |(head, (mut state, mut o))| {
            with_scratch([key_dim * value_dim, value_dim], |[s, error]| {
                (0..key_dim).for_each(|i| s[span(i, value_dim)].copy_from_slice(state.row(i)));
                vectorised(
                    #[inline(always)]
                    || {
                        for row in 0..o.rows() {
                            inputs.advance(&inputs.step(row, head), s, error, o.row(row));
                        }
                    },
                );
                (0..key_dim).for_each(|i| state.row(i).copy_from_slice(&s[span(i, value_dim)]));
            });
        },
    );
}

/// What the backward pass writes for one head. The last two are shared with the other heads of its group.
struct Gradients<'a> {
    d_state: ViewMut<'a>,
    work: [ViewMut<'a>; 4],
    dq: ViewMut<'a>,
    dk: ViewMut<'a>,
}

pub fn backward(inputs: Inputs, state: View, d_o: View, [d_state, mut work, d_qk, d_gates]: [ViewMut; 4]) {
    groups_backward(inputs, state, d_o, [d_state, work.whole(), d_qk]);
    let value_dim = inputs.heads.value_dim as usize;
    for_rows([work, d_gates], |_, [work, d_gates]| {
        let shares = work[2 * d_o.cols()..].chunks_exact(value_dim);
        zip(d_gates, shares).for_each(|(sum, shares)| *sum = shares.iter().sum());
    });
}

/// A task takes all the heads that share a key head.
fn groups_backward(inputs: Inputs, state: View, d_o: View, [d_state, work, d_qk]: [ViewMut; 3]) {
    let ([key_dim, value_dim], group, rows) = (inputs.dims(), inputs.group(), d_o.rows());
    let mut parts = column_tiles(work, d_o.cols()).map(|part| column_tiles(part, group * value_dim));
    let mut parts = [(); 4].map(|()| parts.next().expect("it has four parts"));
    let cols = d_qk.cols() / 2;
    let mut halves = column_tiles(d_qk, cols).map(|half| column_tiles(half, key_dim));
    let [dq, dk] = [(); 2].map(|()| halves.next().expect("it has two halves"));
    let groups =
        Vec::from_iter(zip(column_tiles(d_state, group * value_dim), zip(dq, dk)).map(|(d_state, (dq, dk))| {
            let work = parts.each_mut().map(|part| part.next().expect("each key head has a tile"));
            Gradients { d_state, work, dq, dk }
        }));
    for_each(groups.into_iter().enumerate(), |(key_head, mut all)| {
        (0..rows).for_each(|row| [&mut all.dq, &mut all.dk].into_iter().for_each(|sums| sums.row(row).fill(0.0)));
        for member in 0..group {
            let (head, cols) = (key_head * group + member, span(member, value_dim));
            let d_state = all.d_state.part(0..key_dim, cols.clone());
            let work = all.work.each_mut().map(|part| part.part(0..rows, cols.clone()));
            let own = Gradients { d_state, work, dq: all.dq.whole(), dk: all.dk.whole() };
            let [state, d_o] = [state, d_o].map(|all| all.part(0..all.rows(), span(head, value_dim)));
            with_scratch([key_dim * value_dim, value_dim, value_dim], |scratch| {
                vectorised(
                    #[inline(always)]
                    || head_backward(inputs, head, state, d_o, own, scratch),
                );
            });
        }
    });
}

#[inline(always)]
fn head_backward(inputs: Inputs, head: usize, state: View, d_o: View, own: Gradients, scratch: [&mut [f32]; 3]) {
    let (Gradients { mut d_state, work: [mut dv, mut u, mut d_forget, mut d_beta], mut dq, mut dk }, [s, overlap, du]) =
        (own, scratch);
    let ([key_dim, value_dim], [q_scale, k_scale], rows) = (inputs.dims(), inputs.heads.scales(), d_o.rows());
    let restart = |s: &mut [f32]| (0..key_dim).for_each(|i| s[span(i, value_dim)].copy_from_slice(state.row(i)));

    // Forward, which leaves each token's error in `u` and its output in `d_forget`.
    restart(s);
    for row in 0..rows {
        inputs.advance(&inputs.step(row, head), s, u.row(row), d_forget.row(row));
    }

    // Backward, with the state's gradient in `s`.
    overlap.fill(0.0);
    for (i, line) in s.chunks_exact_mut(value_dim).enumerate() {
        zip(&mut *overlap, zip(&*line, &*d_state.row(i))).for_each(|(sum, (a, b))| *sum += a * b);
        line.copy_from_slice(d_state.row(i));
    }
    for row in (0..rows).rev() {
        let (step, d_o) = (inputs.step(row, head), d_o.row(row));
        let [dv, u, d_forget, d_beta, dk] =
            [&mut dv, &mut u, &mut d_forget, &mut d_beta, &mut dk].map(|all| all.row(row));
        du.fill(0.0);
        for (line, (q, k)) in zip(s.chunks_exact_mut(value_dim), zip(step.q, step.k)) {
            add_scaled(line, q * q_scale, d_o);
            add_scaled(du, k * k_scale, line);
        }
        for j in 0..value_dim {
            (dv[j], d_beta[j], u[j]) = (step.beta * du[j], du[j] * u[j], step.beta * u[j]);
            overlap[j] = if step.decay.is_some() { overlap[j] + d_o[j] * d_forget[j] - dv[j] * step.v[j] } else { 0.0 };
            d_forget[j] = -overlap[j];
        }
        for (line, (k, dk)) in zip(s.chunks_exact_mut(value_dim), zip(step.k, dk)) {
            *dk += k_scale * dot(line, u);
            add_scaled(line, -k * k_scale, dv);
            fade(line, step.decay);
        }
    }
    (0..key_dim).for_each(|i| d_state.row(i).copy_from_slice(&s[span(i, value_dim)]));

    // Forward again, for the terms that need the state itself.
    restart(s);
    for row in 0..rows {
        let (step, dv, u) = (inputs.step(row, head), dv.row(row), u.row(row));
        for ((line, k), (dq, dk)) in zip(zip(s.chunks_exact_mut(value_dim), step.k), zip(dq.row(row), dk.row(row))) {
            fade(line, step.decay);
            *dk -= k_scale * dot(line, dv);
            add_scaled(line, k * k_scale, u);
            *dq += q_scale * dot(line, d_o.row(row));
        }
    }
}
