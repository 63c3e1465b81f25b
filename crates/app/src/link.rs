//! The part of the app's state that an address holds: `plan?model=llama-3.1-8b&gpu=rtx-4090`, `learn/offloading`.

use willfit_train::Settings;

use crate::knobs::Knobs;
use crate::knobs::playground::KNOBS;
use crate::lessons::lessons;
use crate::question::{HABITS, Question};
use crate::{example, fields};

/// A link may state it as `version`. One that does not is of version 1.
const VERSION: &str = "1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Home,
    Play,
    Plan,
    Train,
    Explain,
    Learn,
    /// Only the desktop has run folders.
    Runs,
}

#[derive(Clone, PartialEq)]
pub struct Place {
    pub view: View,
    /// An index into [`lessons`].
    pub lesson: usize,
    pub question: Question,
    pub knobs: Knobs,
    /// What the app has filled in, until a link or the user chooses anything.
    stand_in: Option<Question>,
}

impl View {
    fn first_question(self) -> Question {
        Question::new(match self {
            Self::Train => example::settings(),
            _ => fields::with_flags(&Settings::default(), "--model llama-3.2-3b --gpu rtx-4080"),
        })
    }
}

impl Default for Place {
    fn default() -> Self {
        let question = View::Plan.first_question();
        Self { view: View::Plan, lesson: 0, stand_in: Some(question.clone()), question, knobs: Knobs::new(KNOBS) }
    }
}

impl Place {
    /// While nothing has been chosen, each view starts with settings that suit it.
    pub fn go_to(&mut self, view: View) {
        self.view = view;
        self.notice_choice();
        if let Some(stand_in) = &mut self.stand_in {
            *stand_in = view.first_question();
            self.question = stand_in.clone();
        }
    }

    /// Settings that are changed and then changed back have still been chosen.
    pub fn notice_choice(&mut self) {
        self.stand_in.take_if(|stand_in| *stand_in != self.question);
    }

    pub fn link(&self) -> String {
        let path = match self.view {
            View::Home => "home".to_owned(),
            View::Play => return self.playground_link(),
            View::Runs => "runs".to_owned(),
            View::Plan => "plan".to_owned(),
            View::Train => "train".to_owned(),
            View::Explain => "explain".to_owned(),
            View::Learn => format!("learn/{}", lessons().nth(self.lesson).unwrap_or_default().0),
        };
        if self.question == self.view.first_question() {
            return path;
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("version", VERSION);
        query.extend_pairs(fields::texts(&self.question.settings).into_iter().filter(|(_, text)| !text.is_empty()));
        let mut textbook = self.question.textbook;
        for habit in HABITS.iter().filter(|habit| *(habit.switch)(&mut textbook)) {
            query.append_pair("textbook", habit.word);
        }
        format!("{path}?{}", query.finish())
    }

    fn playground_link(&self) -> String {
        let turned = Vec::from_iter(self.knobs.all().filter(|(knob, word, _)| *word != knob.first));
        let query = String::from_iter(turned.iter().map(|(knob, word, _)| format!("&{}={word}", knob.key)));
        if turned.is_empty() { "play".to_owned() } else { format!("play?version={VERSION}{query}") }
    }

    /// All of the link or nothing: half of someone's settings would be another plan. The playground's link holds only
    /// its knobs, and the others hold none, so each leaves the rest as it is here.
    pub fn follow(&self, link: &str) -> Result<Self, String> {
        let (path, query) = link.split_once('?').unwrap_or((link, ""));
        let mut place = Self { knobs: self.knobs.clone(), ..Self::default() };
        match path.split_once('/').unwrap_or((path, "")) {
            ("", "") if query.is_empty() => place.view = View::Home,
            ("home", "") => place.view = View::Home,
            ("play", "") => place = Self { view: View::Play, knobs: Knobs::new(KNOBS), ..self.clone() },
            ("runs", "") if cfg!(target_arch = "wasm32") => {
                return Err("only the desktop app has run folders".to_owned());
            }
            ("runs", "") => place.view = View::Runs,
            ("" | "plan", "") => {}
            ("train", "") => place.view = View::Train,
            ("explain", "") => place.view = View::Explain,
            ("learn", "") => place.view = View::Learn,
            ("learn", slug) => {
                place.view = View::Learn;
                place.lesson = lessons().position(|it| it.0 == slug).ok_or("it names no known lesson")?;
            }
            _ => return Err("it names no view".to_owned()),
        }
        place.go_to(place.view);
        if !query.is_empty() && place.view != View::Play {
            (place.question.settings, place.stand_in) = (Settings::default(), None);
        }
        for (key, text) in form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "version" if text == VERSION => {}
                "version" => return Err("it was made by a newer willfit".to_owned()),
                _ if place.view == View::Play => {
                    place.knobs.set(&key, &text).map_err(|cause| format!("as for `{key:.40}`, {cause}"))?;
                }
                "textbook" => {
                    let habit = HABITS.iter().find(|it| it.word == text).ok_or("it names no known textbook switch")?;
                    *(habit.switch)(&mut place.question.textbook) = true;
                }
                _ => fields::set(&mut place.question.settings, &key, &text)
                    .map_err(|cause| format!("as for `{key:.40}`, {cause}"))?,
            }
        }
        Ok(place)
    }
}
