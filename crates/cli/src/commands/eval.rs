use willfit_train::{Evaluation, Task};

use crate::flags::Common;
use crate::terminal::{Failure, Terminal, count};

pub async fn run(common: Common, terminal: &Terminal) -> Result<(), Failure> {
    let settings = common.job(Task::Evaluate, terminal)?.settings;
    let mut run = super::fitting_setup(settings, Task::Evaluate, terminal).await?.start().await?;
    terminal.show("Evaluating", [0.0, 1.0], String::new());
    let found = run.evaluate().await?;
    terminal.result(&found, || describe(&found));
    Ok(())
}

fn describe(found: &Evaluation) -> String {
    let Some(actions) = found.actions else {
        return format!(
            "loss {:.4}, perplexity {:.2}, over {} tokens\n",
            found.loss,
            found.perplexity,
            count(found.tokens)
        );
    };
    let undecodable = match actions.undecodable_rows {
        0 => String::new(),
        rows => format!("{rows} of them gave tokens that are no chunk of actions, and count as the mean action\n"),
    };
    format!(
        "loss {:.4}\naction error {:.4}, against {:.4} for the mean action (RMS in the data's units, {} rows)\n{undecodable}",
        found.loss, actions.action_error, actions.baseline_action_error, actions.sampled_rows
    )
}
