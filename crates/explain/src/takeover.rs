//! The same job as a willfit command, planned for the same card.

use willfit_models::Model;
use willfit_train::internal::{Hardware, Problem};
use willfit_train::{PlanReport, Settings, Size, Task};

use crate::job::{Job, Length};
use crate::log::Card;
use crate::{Error, Explanation, Question, Takeover};

/// The log does not say what the host has, so the command states what it needs, up to this.
const HOST_BYTES: u64 = 64 << 30;
const OUT: &str = "willfit-run";

pub(crate) fn add(
    answer: &mut Explanation,
    job: &Job,
    model: &Model,
    card: Option<Card>,
    question: &Question,
) -> Result<(), Error> {
    let (mut settings, mut not_carried) = (job.settings.clone(), job.not_carried.clone());
    let is_hub_id = |name: &str| regex::regex!(r"^\w[\w.-]*/\w[\w.-]*$").is_match(name);
    if let Some(size) =
        job.size.filter(|_| question.model.is_none() && !settings.model.as_deref().is_some_and(is_hub_id))
    {
        if let Some(path) = settings.model.replace(size.to_owned()).filter(|path| !path.eq_ignore_ascii_case(size)) {
            not_carried.insert(0, format!("the model's folder {path}, which is not here: {size} stands in for it"));
            settings.tokenizer.take_if(|tokenizer| tokenizer.starts_with(&path));
        }
    }
    let tokens = job.habits.tokens.max(2);
    if job.length == Length::Unknown && settings.max_length.replace(tokens).is_some_and(|limit| limit > tokens) {
        not_carried.push("rows of any length: raise --max-length if some are longer".to_owned());
    }
    settings.batch = settings.batch.or(Some(job.habits.rows));
    if job.cards > 1 {
        not_carried.push(format!("the {} cards: this plan is for one, and `plan --gpus` is for more", job.cards));
    }
    if settings.data.is_empty() {
        not_carried.push("the data, which the text does not name: add --data".to_owned());
    }
    card.into_iter().for_each(|card| card.give_to(&mut settings));
    let report = match plan(model, &settings) {
        Ok(report) => report,
        Err(error) => {
            plan(model, question.flags)?;
            answer.questions.push(format!("There is no willfit command for these settings: {error}"));
            return Ok(());
        }
    };
    if card.is_some() && settings.host_memory.is_none() && !report.levers.offload.is_empty() {
        settings.host_memory =
            Some(Size((report.host_bytes + report.host_bytes / 20).next_multiple_of(1 << 30).min(HOST_BYTES)));
    }
    let plan_settings = sizes_only(&settings, job.size.filter(|_| question.model.is_none()));
    answer.command = Some(format!("{} --out {OUT}", command("train", &settings)));
    answer.willfit = Some(Takeover {
        plan_command: command("plan", &plan_settings),
        fits: card.map(|_| report.fits),
        device_bytes: report.device_bytes,
        host_bytes: report.host_bytes,
        suggestions: if card.is_some() { report.suggestions } else { Vec::new() },
        settings,
        plan_settings,
        not_carried,
    });
    Ok(())
}

fn plan(model: &Model, settings: &Settings) -> willfit_train::Result<PlanReport> {
    let mut settings = settings.clone();
    settings.settle_for(model)?;
    settings.host_memory = settings.host_memory.or(Some(Size(HOST_BYTES)));
    if settings.gpu.is_none() {
        settings.memory = settings.memory.or(Some(Size(HOST_BYTES)));
    }
    let problem = Problem {
        task: Task::Plan,
        model: model.clone(),
        stored: Default::default(),
        lengths: None,
        eval_lengths: None,
        sample_tokens: 0,
        hardware: Hardware::imagined(&settings)?,
    };
    Ok(problem.solve(&settings)?.report)
}

fn sizes_only(settings: &Settings, size: Option<&str>) -> Settings {
    let mut sizes = Settings::default();
    macro_rules! copy {
        ($($field:ident)*) => { $(sizes.$field.clone_from(&settings.$field);)* };
    }
    copy!(
        model quantize max_length method rank targets lora_dropout dora train_embeddings train_head optimizer ema batch
        recompute train_vision expert_only horizon action_dim precision gpu memory host_memory offload
    );
    sizes.model = size.map(str::to_owned).or(sizes.model);
    sizes
}

fn command(name: &str, settings: &Settings) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    settings.to_flags().iter().fold(format!("willfit {name}"), |line, word| {
        // A value with a dash in front would be taken for a flag.
        let joint = if word.starts_with('-') && !word.starts_with("--") { '=' } else { ' ' };
        format!("{line}{joint}{}", quoter.quote(word).expect("every character is allowed"))
    })
}
