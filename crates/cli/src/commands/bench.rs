use console::style;
use willfit_train::internal::{Bench, Compilation, bench, compile_only};
use willfit_train::{Device, Settings, Setup, Task};

use crate::flags::Common;
use crate::terminal::{Failure, Terminal, inert};

#[derive(clap::Args)]
pub struct Args {
    /// Only make the pipelines that a step would use, and run nothing
    #[arg(long)]
    compile_only: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<(), Failure> {
    let mut defaults = Settings::default();
    defaults.model = Some("smollm2-135m".to_owned());
    defaults.random_weights = true;
    (defaults.batch, defaults.max_length, defaults.steps) = (Some(1), Some(512), Some(4));
    defaults.device = args.compile_only.then_some(Device::Gpu);
    let settings = defaults.overridden_by(&args.common.job(Task::Train, terminal)?.settings);
    if args.compile_only {
        let made = compile_only(Setup::new(settings, Task::Train, terminal.listener()).await?).await?;
        terminal.result(&made, || list(&made));
        return Ok(());
    }
    let setup = super::fitting_setup(settings, Task::Train, terminal).await?;
    let found = bench(setup).await?;
    terminal.result(&found, || table(&found));
    Ok(())
}

fn list(made: &Compilation) -> String {
    let lines = made.pipelines.iter().map(|made| format!("{:6.2} s  {}\n", made.compile_seconds, made.kernel));
    let title = format!("{}, precision {}: {} pipelines", inert(&made.device), made.precision, made.pipelines.len());
    format!("{title}\n\n{}", lines.collect::<String>())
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
