use willfit_train::Task;

use crate::flags::Common;
use crate::terminal::{Failure, Terminal, count};

pub async fn run(common: Common, terminal: &Terminal) -> Result<(), Failure> {
    let mut run = super::fitting_setup(common.settings()?, Task::Evaluate, terminal).await?.start().await?;
    terminal.show("Evaluating", [0.0, 1.0], String::new());
    let found = run.evaluate().await?;
    let tokens = count(found.tokens);
    terminal.result(&found, || {
        format!("loss {:.4}, perplexity {:.2}, over {tokens} tokens\n", found.loss, found.perplexity)
    });
    Ok(())
}
