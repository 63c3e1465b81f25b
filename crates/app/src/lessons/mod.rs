//! What the Learn view teaches: lessons on the planner, failures that people reported, and challenges.

pub mod challenges;
pub mod pictures;
mod planned;
mod quizzes;

pub use challenges::CHALLENGES;
pub use planned::{LESSONS, Lesson};
pub use quizzes::Quiz;
use willfit_explain::INCIDENTS;

/// Those with a guess to make: the lessons on the planner, and then the incidents.
pub const COUNT: usize = LESSONS.len() + INCIDENTS.len();

/// Each one's name in a link, and its title. The challenges come last.
pub fn lessons() -> impl Iterator<Item = (&'static str, &'static str)> {
    let guessed = LESSONS.iter().map(|it| (it.slug, it.title)).chain(INCIDENTS.iter().map(|it| (it.name, it.title)));
    guessed.chain(CHALLENGES.iter().map(|it| (it.slug, it.title)))
}
