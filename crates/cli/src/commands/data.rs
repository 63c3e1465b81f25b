use console::style;
use willfit_train::{DataReport, Device, Setup, Task, TokenRow};

use crate::flags::Common;
use crate::terminal::{Failure, Terminal, count, inert};

#[derive(clap::Args)]
pub struct Args {
    /// How many rows to print; --json gives them all
    #[arg(long, value_name = "ROWS", default_value_t = 3)]
    show: usize,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<(), Failure> {
    let mut settings = args.common.settings()?;
    // Spares a look at the GPU: the plan is not wanted.
    settings.device = Some(Device::Cpu);
    let setup = Setup::new(settings, Task::Evaluate, terminal.listener()).await?;
    let data = setup.data();
    terminal.result(&data, || {
        let rows = data.rows.iter().take(args.show).enumerate();
        let rows = rows
            .map(|(index, row)| format!("\n{}\n{}\n", style(format!("Row {}", index + 1)).bold(), marked(row, &setup)));
        summary(&data) + &rows.collect::<String>()
    });
    Ok(())
}

fn summary(data: &DataReport) -> String {
    let mut lengths: Vec<_> = data.rows.iter().map(|row| row.input_ids.len() as u64).collect();
    lengths.sort_unstable();
    let trained = data.rows.iter().flat_map(|row| &row.labels).filter(|&&label| label >= 0).count();
    let [rows, tokens, trained] = [lengths.len() as u64, lengths.iter().sum(), trained as u64].map(count);
    let [least, median, most] = [0, lengths.len() / 2, lengths.len() - 1].map(|index| count(lengths[index]));
    format!(
        "Rows: {rows} ({} cut, and {} more left out). Tokens: {tokens}, of which {trained} are trained.\n\
         Lengths: {least} to {most}, median {median}. Trained tokens are shown ⟦like this⟧.\n",
        data.cut, data.dropped
    )
}

fn marked(row: &TokenRow, setup: &Setup) -> String {
    let mut start = 0;
    let runs = row.labels.chunk_by(|a, b| (*a >= 0) == (*b >= 0)).map(|labels| {
        let ids = &row.input_ids[start..][..labels.len()];
        start += labels.len();
        let text = inert(&setup.decode(ids).unwrap_or_else(|| format!("{ids:?}")));
        if labels[0] >= 0 { style(format!("⟦{text}⟧")).green() } else { style(text).dim() }.to_string()
    });
    runs.collect()
}
