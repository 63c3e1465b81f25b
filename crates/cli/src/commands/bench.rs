use console::style;
use willfit_train::internal::{Bench, bench};
use willfit_train::{Settings, Task};

use crate::flags::Common;
use crate::terminal::{Failure, Terminal, inert};

pub async fn run(common: Common, terminal: &Terminal) -> Result<(), Failure> {
    let mut defaults = Settings::default();
    defaults.model = Some("smollm2-135m".to_owned());
    defaults.random_weights = true;
    (defaults.batch, defaults.max_length, defaults.steps) = (Some(1), Some(512), Some(4));
    let settings = defaults.overridden_by(&common.job(Task::Train, terminal)?.settings);
    let setup = super::fitting_setup(settings, Task::Train, terminal).await?;
    let found = bench(setup).await?;
    terminal.result(&found, || table(&found));
    Ok(())
}

fn table(found: &Bench) -> String {
    let mut lines = vec![format!("{}, precision {}", inert(&found.device), found.precision), String::new()];
    lines.push(style(format!("{:26}{:>22}{:>10}", "Kernel", "m × n × k", "GFLOP/s")).bold().to_string());
    for kernel in &found.kernels {
        let shape = kernel.shape.map(|side| side.to_string()).join(" × ");
        lines.push(format!("{:26}{shape:>22}{:>10.1}", kernel.kernel, kernel.gflops));
    }
    lines.push(
        style(format!("\n{:26}{:>7}{:>9}{:>6}{:>10}", "Op in a step", "calls", "ms", "%", "GFLOP/s"))
            .bold()
            .to_string(),
    );
    let total: f64 = found.ops.iter().map(|op| op.seconds).sum();
    for op in &found.ops {
        let rate = op.gflops.map(|gflops| format!("{gflops:10.1}")).unwrap_or_default();
        lines.push(format!(
            "{:26}{:>7}{:>9.1}{:>6.1}{rate}",
            op.op,
            op.calls,
            1e3 * op.seconds,
            100.0 * op.seconds / total
        ));
    }
    let share = 100.0 * found.model_gflops / found.best_matmul_gflops;
    let speed = format!("{:.1} tokens/s and {:.1} GFLOP/s", found.tokens_per_second, found.model_gflops);
    lines.push(format!("\nA step runs at {speed}, {share:.0}% of the best product's rate.\n"));
    lines.join("\n")
}
