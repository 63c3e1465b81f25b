use willfit_train::{Result, RunFolder, Settings, Setup, Task};

async fn fine_tune() -> Result<()> {
    let mut settings = Settings::default();
    settings.model = Some("HuggingFaceTB/SmolLM2-135M-Instruct".into());
    settings.data = vec!["examples/captain.jsonl".into()];
    settings.resume = true;

    let mut folder = RunFolder::open("run", &settings)?;
    let setup = Setup::new(settings, Task::Train, |_event| ()).await?;
    println!("The run takes {} bytes on {}.", setup.plan().device_bytes, setup.plan().device);
    let mut run = folder.start(setup).await?;
    while let Some(step) = folder.step(&mut run).await? {
        println!("step {}: loss {:.3}", step.step, step.loss);
    }
    folder.save(&mut run).await
}

fn main() -> Result<()> {
    pollster::block_on(fine_tune())
}
