use willfit_train::Task;

use crate::flags::Common;
use crate::plan_view;
use crate::terminal::{Failure, Terminal};

pub async fn run(common: Common, terminal: &Terminal) -> Result<(), Failure> {
    let setup = super::fitting_setup(common.job(Task::Plan, terminal)?.settings, Task::Plan, terminal).await?;
    terminal.result(setup.plan(), || plan_view::draw(setup.plan()));
    Ok(())
}
