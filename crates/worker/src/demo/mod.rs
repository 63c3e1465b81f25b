//! The built-in demo: a tiny transformer learns to say numbers, and then an adapter teaches it an older way.
//!
//! Both are ordinary runs of the library, whose files happen to be in memory.

mod memory;
mod numbers;

use std::sync::Arc;

use willfit_train::{Device, Message, Method, Result, Sampling, Settings, Setup, Size, Task};

use self::memory::Memory;
use self::numbers::{Style, UNSEEN};
use crate::control::{Control, shown};
use crate::host::{self, RunOutput};
use crate::session::Session;
use crate::{Sample, State, Update, lookup};

/// The folders of the model before and after the first run, and the data's file.
const BLANK: &str = "blank-model";
const BASE: &str = "demo-model";
const ROWS: &str = "numbers.jsonl";
/// More than the longest number takes, in digits and in words.
const ROW_TOKENS: u32 = 16;
const SAMPLE_EVERY_STEPS: u32 = 20;

struct Stage {
    title: &'static str,
    text: &'static str,
    style: Style,
    method: Method,
    steps: u32,
    lr: f64,
}

const STAGES: [Stage; 2] = [
    Stage {
        title: "Training a tiny transformer from nothing",
        text: "It starts with random weights, and all of them are trained. It learns to say three-digit numbers in \
               words. The samples are numbers that it is never shown.",
        style: Style::Modern,
        method: Method::Full,
        steps: 240,
        lr: 0.01,
    },
    Stage {
        title: "Adapting it with LoRA",
        text: "Now its weights are frozen, and only a small adapter is trained. It learns the old way of counting, as \
               in \u{201c}four and twenty blackbirds\u{201d}.",
        style: Style::Old,
        method: Method::Lora,
        steps: 200,
        lr: 0.01,
    },
];

/// Gives the last run that was loaded.
pub async fn run(control: &mut Control) -> Result<Option<Session>> {
    let mut files = Memory::default();
    for (name, bytes) in numbers::model_files(ROW_TOKENS) {
        files.append(&format!("{BLANK}/{name}"), bytes.as_bytes());
    }
    let Some(mut first) = run_stage(control, 0, &files).await? else { return Ok(None) };
    if control.is_ending() {
        return Ok(Some(first));
    }
    let keep = |name: &str, bytes: &[u8]| {
        files.append(&format!("{BASE}/{name}"), bytes);
        Ok(())
    };
    first.run.save(keep).await?;
    drop(first);
    run_stage(control, 1, &files).await
}

async fn run_stage(control: &mut Control, index: usize, files: &Memory) -> Result<Option<Session>> {
    let Stage { title, text, style, method, steps, lr } = STAGES[index];
    control.set_state(State::Loading);
    let (number, of) = (index as u32 + 1, STAGES.len() as u32);
    control.tell(Update::Stage { number, of, title: title.to_owned(), text: text.to_owned() });

    let (base, mut files) = (files.under(BASE), files.clone());
    files.append(ROWS, numbers::rows(style).as_bytes());
    let mut settings = Settings::default();
    settings.random_weights = method == Method::Full;
    settings.model = Some(if settings.random_weights { BLANK } else { BASE }.to_owned());
    settings.data = vec![ROWS.to_owned()];
    (settings.method, settings.steps, settings.lr) = (Some(method), Some(steps), Some(lr));
    (settings.batch, settings.rank) = (Some(16), (method == Method::Lora).then_some(4));
    settings.memory = Some(Size(64 << 20));
    // Measuring kernels would take longer than the demo does.
    settings.no_tune = true;
    // At this size, WebGPU in software is many times slower than one core.
    settings.device = lookup::backend().await.why.map(|_| Device::Cpu);
    let (storage, on_event) = (Box::new(files), Arc::new(control.listener(0)));
    let setup = async { Setup::with_storage(host::completed(settings).await, Task::Train, storage, on_event).await };

    let Some(mut session) = Session::load(control, setup, RunOutput::default(), ROW_TOKENS).await? else {
        return Ok(None);
    };
    // The adapter is of no use without its base, which exists nowhere else.
    session.beside = base;
    loop {
        if session.run.steps_done().is_multiple_of(SAMPLE_EVERY_STEPS) && !control.is_ending() {
            sample(control, &mut session, style).await?;
        }
        if !session.step(control).await? {
            return Ok(Some(session));
        }
    }
}

/// The library's own samples would let the untrained model ramble, which on a slow device delays the first step.
async fn sample(control: &Control, session: &mut Session, style: Style) -> Result<()> {
    let (mut how, mut samples) = (Sampling::default(), Vec::new());
    how.max_tokens = 6;
    for number in UNSEEN {
        let prompt = number.to_string();
        let answer = session.run.answer(&[Message::user(&prompt)], how, |_| ()).await?;
        samples.push(Sample { prompt, answer: shown(answer.text, answer.finished), expected: Some(style.say(number)) });
    }
    control.tell(Update::Samples { step: session.run.steps_done(), samples });
    Ok(())
}
