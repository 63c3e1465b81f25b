use std::path::PathBuf;
use std::time::Instant;

use console::style;
use willfit_train::{Message, Run, RunFolder, Sampling, Size, StepMetrics, Task};

use crate::flags::Common;
use crate::plan_view;
use crate::terminal::{Failure, Terminal, count, duration, inert, shell_word};

/// How often a log file gets a line of progress.
const LOG_SECONDS: f64 = 10.0;
/// The speed shown is the mean over this many steps.
const RECENT_STEPS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the result, the metrics and the run's record
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<(), Failure> {
    let settings = args.common.settings()?;
    let mut folder = RunFolder::new(&args.out)?;
    let setup = super::fitting_setup(settings.clone(), Task::Train, terminal).await?;
    terminal.print(plan_view::draw(setup.plan()) + "\n");
    let mut run = setup.start().await?;
    folder.begin(&run)?;
    let before = answers(&mut run, &settings.sample, terminal).await?;
    let started = Instant::now();
    let steps = take_steps(&mut run, &mut folder, terminal).await?;
    let seconds = started.elapsed().as_secs_f64();
    terminal.show("Saving", [0.0; 2], String::new());
    folder.save(&mut run).await?;
    let after = answers(&mut run, &settings.sample, terminal).await?;

    let mut record = run.record();
    let samples = || settings.sample.iter().zip(&before).zip(&after);
    let as_json = |((prompt, before), after)| serde_json::json!({"prompt": prompt, "before": before, "after": after});
    record["samples"] = samples().map(as_json).collect();
    terminal.result(&record, || {
        let mut lines = summary(&run, &steps, seconds);
        let flag = if settings.method == Some(willfit_train::Method::Full) { "--model" } else { "--adapter" };
        lines.push(format!("Saved. Try it: willfit chat {flag} {}", shell_word(&args.out.display().to_string())));
        for ((prompt, before), after) in samples() {
            lines.push(String::new());
            for (label, text) in [("Prompt:", prompt), ("Before:", before), ("After: ", after)] {
                lines.push(format!("{} {}", style(label).bold(), inert(text).replace('\n', "\n        ")));
            }
        }
        lines.join("\n") + "\n"
    });
    Ok(())
}

async fn take_steps(run: &mut Run, folder: &mut RunFolder, terminal: &Terminal) -> Result<Vec<StepMetrics>, Failure> {
    let total = run.plan().steps.unwrap_or_default();
    let span = |done: u32| [done, total.min(done + 1)].map(|steps| f64::from(steps) / f64::from(total));
    terminal.show("Training", span(0), format!("step 1/{total}"));
    let (mut steps, mut logged) = (Vec::new(), Instant::now());
    while let Some(step) = run.step().await? {
        folder.log(run, &step)?;
        steps.push(step.clone());
        let recent = &steps[steps.len().saturating_sub(RECENT_STEPS)..];
        let left = duration(seconds(recent) / recent.len() as f64 * f64::from(total - step.step));
        let status = format!("{}/{total}  loss {:.3}  {} tokens/s  {left} left", step.step, step.loss, speed(recent));
        terminal.show("Training", span(step.step), status.clone());
        if !terminal.draws_bars() && (step.step == 1 || logged.elapsed().as_secs_f64() >= LOG_SECONDS) {
            terminal.remark(format_args!("step {status}"));
            logged = Instant::now();
        }
        if let Some(loss) = step.eval_loss {
            terminal.remark(format_args!("step {}/{total}  held-out loss {loss:.4}", step.step));
        }
    }
    Ok(steps)
}

fn seconds(steps: &[StepMetrics]) -> f64 {
    steps.iter().map(|step| step.seconds).sum()
}

fn speed(steps: &[StepMetrics]) -> String {
    let speed = steps.iter().map(|step| step.tokens).sum::<u64>() as f64 / seconds(steps);
    if speed < 10.0 { format!("{speed:.1}") } else { count(speed.round() as u64) }
}

fn summary(run: &Run, steps: &[StepMetrics], seconds: f64) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some((first, last)) = steps.first().zip(steps.last()) {
        let (time, speed) = (duration(seconds), speed(steps));
        let losses = format!("the loss went from {:.3} to {:.3}", first.loss, last.loss);
        lines.push(format!("Step {} was reached in {time}, at {speed} tokens/s; {losses}.", last.step));
    }
    if let Some(measured) = run.measured_device_bytes() {
        lines.push(format!("Device memory: {} planned, {} measured.", Size(run.plan().device_bytes), Size(measured)));
    }
    lines
}

async fn answers(run: &mut Run, prompts: &[String], terminal: &Terminal) -> Result<Vec<String>, Failure> {
    let mut answers = Vec::new();
    for (index, prompt) in prompts.iter().enumerate() {
        terminal.show("Sampling", [index as f64 / prompts.len() as f64; 2], String::new());
        let answer = run.answer(&[Message::user(prompt)], Sampling::default(), |_| ()).await?;
        answers.push(answer.text + if answer.finished { "" } else { " …" });
    }
    Ok(answers)
}
