//! Checks a checkpoint against the graph: every tensor on either side is accounted for.

use std::collections::{BTreeSet, HashMap};

use willfit_formats::{Checkpoint, Dtype, Side, adapter_key, wrapped_key};
use willfit_graph::{DType, Graph, Param, ParamKind};

use super::PIECE_BYTES;
use crate::{Error, Result};

const HEAD: &str = "lm_head.weight";

/// A checkpoint that holds exactly the parameters expected of it.
pub(crate) struct Stored {
    checkpoint: Checkpoint,
    is_adapter: bool,
    /// For a tied model, the name of the one table that serves as both.
    tied_table: Option<String>,
    /// For each parameter, a type that holds all its layers exactly.
    pub dtypes: HashMap<String, DType>,
}

/// What a checkpoint or an adapter's file calls one layer's copy of a parameter.
pub(crate) fn stored_name(param: &Param, layer: u32) -> String {
    match param.kind {
        ParamKind::LoraA => adapter_key(&param.name_in(layer), Side::A),
        ParamKind::LoraB => adapter_key(&param.name_in(layer), Side::B),
        ParamKind::Magnitude => wrapped_key(&format!("{}.lora_magnitude_vector", param.name_in(layer))),
        _ if param.in_adapter => wrapped_key(&param.name),
        _ => param.name_in(layer),
    }
}

impl Stored {
    pub fn base(checkpoint: Checkpoint, graph: &Graph, tied: bool, place: &str) -> Result<Self> {
        let embedding = &graph.param(graph.embedding.table).name;
        let has = |name: &str| checkpoint.tensors().contains_key(name);
        let twice = tied && has(HEAD) && has(embedding);
        let tied_table = tied.then(|| if has(HEAD) && !twice { HEAD.to_owned() } else { embedding.clone() });
        let mut stored = Self { checkpoint, is_adapter: false, tied_table, dtypes: HashMap::new() };
        // Old checkpoints carry RoPE's frequencies, which follow from the config.
        let redundant = |name: &str| name.ends_with(".rotary_emb.inv_freq") || tied && name == HEAD;
        stored.check(graph, Param::is_base, redundant, place, "Check that config.json belongs to these weights")?;
        Ok(stored)
    }

    /// A tied model's table may be stored twice, and must then be the same both times. This reads both.
    pub async fn check_tie(&self) -> Result<()> {
        let Some((embedding, head)) = self.tied_table.as_ref().zip(self.checkpoint.tensors().get(HEAD)) else {
            return Ok(());
        };
        if embedding == HEAD || self.are_equal(embedding, HEAD).await? {
            return Ok(());
        }
        let cause = format!("config.json ties the head to the embedding, but {HEAD} differs from {embedding}");
        Err(Error::bad_input(&head.file, cause, "Set tie_word_embeddings to false"))
    }

    pub fn adapter(checkpoint: Checkpoint, graph: &Graph, place: &str) -> Result<Self> {
        let mut stored = Self { checkpoint, is_adapter: true, tied_table: None, dtypes: HashMap::new() };
        stored.check(
            graph,
            |param| param.in_adapter,
            |_| false,
            place,
            "Check that the adapter was made for this model",
        )?;
        Ok(stored)
    }

    /// Reads whole rows as they are stored, and returns their type.
    pub async fn read(&self, param: &Param, layer: u32, first: u32, rows: u32, into: &mut Vec<u8>) -> Result<DType> {
        let name = self.name(param, layer);
        let dtype = float_type(&self.checkpoint.tensors()[&name].dtype).expect("it was checked");
        let row_bytes = dtype.code_bytes(param.cols);
        into.resize((u64::from(rows) * row_bytes) as usize, 0);
        self.checkpoint.read(&name, u64::from(first) * row_bytes, into).await?;
        Ok(dtype)
    }

    fn name(&self, param: &Param, layer: u32) -> String {
        match &self.tied_table {
            _ if self.is_adapter => stored_name(param, layer),
            Some(table) if param.kind == ParamKind::Table => table.clone(),
            _ => param.name_in(layer),
        }
    }

    fn check(
        &mut self,
        graph: &Graph,
        expected: impl Fn(&Param) -> bool,
        redundant: impl Fn(&str) -> bool,
        place: &str,
        advice: &str,
    ) -> Result<()> {
        let tensors = self.checkpoint.tensors();
        let mut unused: BTreeSet<&String> = tensors.keys().filter(|name| !redundant(name)).collect();
        for (_, param, layer) in graph.instances().filter(|(_, param, _)| expected(param)) {
            let name = self.name(param, layer);
            let info =
                tensors.get(&name).ok_or_else(|| Error::bad_input(place, format!("{name} is missing"), advice))?;
            let dtype = float_type(&info.dtype).map_err(|dtype| {
                let next_step = "Use the original 16-bit or 32-bit model, and --quantize if it must be smaller";
                Error::bad_input(&info.file, format!("{name} is stored as {dtype}"), next_step)
            })?;
            if info.shape != param.shape() {
                let cause = format!("{name} has the shape {:?}, where {:?} was expected", info.shape, param.shape());
                return Err(Error::bad_input(&info.file, cause, advice));
            }
            let common = self.dtypes.entry(param.name.clone()).or_insert(dtype);
            *common = if *common == dtype { dtype } else { DType::F32 };
            unused.remove(&name);
        }
        let Some(first) = unused.first() else { return Ok(()) };
        let others = if unused.len() > 1 { format!(" and {} more tensors", unused.len() - 1) } else { String::new() };
        Err(Error::bad_input(&tensors[*first].file, format!("the model has no place for {first}{others}"), advice))
    }

    async fn are_equal(&self, a: &str, b: &str) -> Result<bool> {
        let [first, second] = [a, b].map(|name| &self.checkpoint.tensors()[name]);
        if (&first.dtype, first.size_bytes) != (&second.dtype, second.size_bytes) {
            return Ok(false);
        }
        for offset_bytes in (0..first.size_bytes).step_by(PIECE_BYTES as usize) {
            let mut pieces = [(); 2].map(|()| vec![0; PIECE_BYTES.min(first.size_bytes - offset_bytes) as usize]);
            self.checkpoint.read(a, offset_bytes, &mut pieces[0]).await?;
            self.checkpoint.read(b, offset_bytes, &mut pieces[1]).await?;
            if pieces[0] != pieces[1] {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn float_type(dtype: &Dtype) -> std::result::Result<DType, &str> {
    match dtype {
        Dtype::F32 => Ok(DType::F32),
        Dtype::F16 => Ok(DType::F16),
        Dtype::Bf16 => Ok(DType::Bf16),
        Dtype::Other(name) => Err(name),
    }
}
