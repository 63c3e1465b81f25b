//! Reads what RADV prints of each pipeline: its registers, its spills, and the instructions in its loops.
//!
//! The counts are static: an instruction counts once, however often its branch is taken. They show waste, and are no
//! timing.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};

pub struct Code {
    pub entry_point: String,
    pub registers: u32,
    pub spilled_registers: u32,
    /// Of each wave's memory for spills, and for arrays that did not stay in registers.
    pub scratch_bytes: u32,
    pub matrix_instructions: usize,
    /// Other instructions for each matrix instruction, in the innermost loops that both load from device memory and
    /// multiply matrices.
    pub inner_overhead: Option<f64>,
    /// The same in the outermost loops that multiply matrices. It includes what lies between inner loops, such as
    /// attention's softmax.
    pub outer_overhead: Option<f64>,
}

/// In the order of the log, with the driver's own pipelines.
pub fn read(log: &str) -> Result<Vec<Code>> {
    let printed = log.split("shader: MESA_SHADER_COMPUTE").skip(1);
    printed.filter_map(|text| text.split_once("disasm:")).map(|(source, rest)| Code::read(source, rest)).collect()
}

impl Code {
    fn read(source: &str, assembly: &str) -> Result<Self> {
        let declaration =
            source.lines().find(|line| line.starts_with("decl_function") && line.contains("(entrypoint)"));
        let entry_point = declaration.and_then(|line| line.split_whitespace().nth(1)).unwrap_or_default().to_owned();
        let statistic = |name: &str| {
            let value = assembly.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok());
            value.with_context(|| format!("the driver printed no `{name}` for {entry_point}"))
        };
        let listing = Listing::read(assembly);
        let multiplying: Vec<_> = listing.loops.iter().filter(|span| listing.count(span, is_matrix) > 0).collect();
        let fetching: Vec<_> = multiplying.iter().copied().filter(|span| listing.count(span, is_load) > 0).collect();
        let innermost = fetching.iter().filter(|span| !fetching.iter().any(|other| encloses(span, other)));
        let outermost = multiplying.iter().filter(|span| !multiplying.iter().any(|other| encloses(other, span)));
        Ok(Self {
            registers: statistic("VGPRs")?,
            spilled_registers: statistic("Spilled VGPRs")?,
            scratch_bytes: statistic("Scratch size")?,
            matrix_instructions: listing.count(&(0..listing.mnemonics.len()), is_matrix),
            inner_overhead: listing.overhead(innermost.copied()),
            outer_overhead: listing.overhead(outermost.copied()),
            entry_point,
        })
    }
}

struct Listing<'a> {
    mnemonics: Vec<&'a str>,
    /// From a label to the last branch back to it.
    loops: Vec<Range<usize>>,
}

impl<'a> Listing<'a> {
    fn read(assembly: &'a str) -> Self {
        let (mut mnemonics, mut labels, mut ends) = (Vec::new(), HashMap::new(), BTreeMap::new());
        for line in assembly.lines() {
            let mut words = line.split_whitespace();
            let Some(first) = words.next() else { continue };
            if let Some(label) = first.strip_suffix(':').filter(|_| line.starts_with("BB")) {
                labels.insert(label, mnemonics.len());
            } else if line.starts_with(char::is_whitespace) && first.contains('_') {
                mnemonics.push(first);
                if let Some(&start) = words.next().filter(|_| first.contains("branch")).and_then(|to| labels.get(to)) {
                    ends.insert(start, mnemonics.len());
                }
            }
        }
        Self { mnemonics, loops: ends.into_iter().map(|(start, end)| start..end).collect() }
    }

    fn count(&self, span: &Range<usize>, is_wanted: fn(&str) -> bool) -> usize {
        self.mnemonics[span.clone()].iter().filter(|mnemonic| is_wanted(mnemonic)).count()
    }

    fn overhead<'b>(&self, loops: impl Iterator<Item = &'b Range<usize>>) -> Option<f64> {
        let (all, matrix) =
            loops.fold((0, 0), |(all, matrix), span| (all + span.len(), matrix + self.count(span, is_matrix)));
        (matrix > 0).then(|| (all - matrix) as f64 / matrix as f64)
    }
}

fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer != inner && outer.start <= inner.start && inner.end <= outer.end
}

fn is_matrix(mnemonic: &str) -> bool {
    mnemonic.contains("wmma")
}

fn is_load(mnemonic: &str) -> bool {
    mnemonic.starts_with("buffer_load") || mnemonic.starts_with("global_load")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_between_inner_loops_counts_in_the_outer_figure() {
        let log = "\
shader: MESA_SHADER_COMPUTE
decl_function attention () (entrypoint)
disasm:
BB0:
\tv_mov_b32 v0, 0
BB1:
\tv_exp_f32 v1, v1
\ts_cbranch_scc1 BB3
BB2:
\tbuffer_load_b128 v[0:3], v4
\tv_wmma_f32_16x16x16_f16 v[8:15], v[0:7], v[0:7], v[8:15]
\tv_wmma_f32_16x16x16_f16 v[8:15], v[0:7], v[0:7], v[8:15]
\ts_cbranch_scc0 BB2
BB3:
\tv_exp_f32 v1, v1
\ts_branch BB1
BB4:
\ts_endpgm

VGPRs: 96
Spilled VGPRs: 3
Scratch size: 768
";
        let [code] = &read(log).unwrap()[..] else { panic!("the log has one pipeline") };
        assert_eq!((code.entry_point.as_str(), code.registers, code.spilled_registers), ("attention", 96, 3));
        assert_eq!((code.inner_overhead, code.outer_overhead), (Some(1.0), Some(3.0)));
    }
}
