//! Runs that are only planned, for their ops. Between them they have every op, weight type and usual head size.

use willfit_graph::{Phase, Program};
use willfit_job::planning::Problem;
use willfit_job::{Precision, Result, Settings};
use willfit_models::{Model, built_ins};
use willfit_ops::{DType, Matrix, Op};
use willfit_runtime::device::{Chosen, ops};

/// A built-in size, the type of its weights, and settings.
pub type Case = (&'static str, DType, &'static str);

pub const QLORA: Case = ("qwen3-8b", DType::Bf16, "quantize = 'nf4'");
pub const FULL: Case = ("llama-3.2-1b", DType::Bf16, "method = 'full'\nema = 0.99");
const JOBS: [Case; 6] = [
    FULL,
    QLORA,
    ("gemma-2-2b", DType::Bf16, "optimizer = 'adamw8bit'"),
    ("qwen2.5-0.5b", DType::Bf16, "quantize = 'int8'\ndora = true\nlora_dropout = 0.1\noptimizer = 'sgd'"),
    ("smollm2-135m", DType::F16, ""),
    ("pi0.5", DType::F32, "train_vision = true"),
];

pub fn program((name, stored_as, own): Case, device: &Chosen, precision: Precision) -> Result<Program> {
    // With room to spare, nothing is offloaded.
    let mut settings = Settings::from_toml(name, &format!("batch = 4\nmemory = '1TiB'\noffload = 'none'\n{own}"))?;
    settings.precision = Some(precision);
    let size = built_ins().into_iter().find(|size| size.name == name).expect("it is a built-in size");
    let mut model = Model::from_config(&size.config).expect("built-in sizes are sound");
    model.stored_as = stored_as;
    Ok(Problem::of_sizes(model, &settings, device.hardware())?.solve(&settings)?.choice.plan.program)
}

/// At full size, and for one job's forward pass also one token at a time, as in sampling.
pub fn ops(device: &Chosen, precision: Precision) -> Result<Vec<Op<Matrix>>> {
    let mut all = Vec::new();
    for job in JOBS {
        let program = program(job, device, precision)?;
        all.extend(ops::at_size(&program, |_| true, program.block_tokens));
        if job == QLORA {
            all.extend(ops::at_size(&program, |phase| phase == Phase::Forward, 1));
        }
    }
    Ok(all)
}
